version: 2

exposures:
  - name: dashboard
    label: Bakery dashboard
    type: dashboard
    maturity: high
    description: One page of charts. `make dashboard.html` regenerates it when its data has changed.
    owner:
      name: Bookkeeping
    depends_on:
      - ref('mart_monthly_cash_flow')
      - ref('mart_monthly_spending')
      - ref('mart_quarterly_tax')
