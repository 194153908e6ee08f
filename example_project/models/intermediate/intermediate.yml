version: 2

models:
  - name: int_categorised
    description: Each transaction with its month and category; `Unfiled` for an unknown merchant.
