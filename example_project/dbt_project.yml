name: bakery
version: "1.0.0"
profile: bakery

vars:
  opening_balance: 6000
  tax_rate: 0.19
  # The bank may correct an entry for this many days, so each incremental load rereads them.
  correction_days: 14

seeds:
  bakery:
    categories:
      +column_types:
        monthly_budget: decimal(12, 2)

models:
  bakery:
    staging:
      +materialized: view
    intermediate:
      +materialized: ephemeral
    marts:
      +materialized: table
