bakery:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: bakery.duckdb
      threads: 4
    prod:
      type: duckdb
      path: bakery_prod.duckdb
      threads: 4
