version: 2

models:
  - name: mart_transactions
    description: "{{ doc('transactions') }}"
    columns:
      - name: transaction_key
        description: A hash of the bank's reference.
        data_tests: [unique, not_null]
      - name: merchant_key
        description: Joins to `mart_merchants`, if the merchant is known.
      - name: booked_on
        description: The day on which the bank booked the entry.
      - name: statement_name
        description: The counterparty's name on the bank statement.
      - name: amount
        description: "{{ doc('amount') }}"
        data_tests: [not_null]

  - name: mart_merchants
    description: One row for each known customer or supplier.
    columns:
      - name: merchant_key
        description: A hash of the name on the statement.
        data_tests: [unique]
      - name: merchant
        description: The name to show in reports.
      - name: category
        description: "{{ doc('category') }}"
      - name: kind
        description: Either `income` or `spending`.

  - name: mart_monthly_cash_flow
    description: Income, spending and the closing balance for each month.
    columns:
      - name: month
        description: "{{ doc('month') }}"
        data_tests: [unique]
      - name: income
        description: Total deposits.
      - name: spending
        description: Total withdrawals, as a positive number.
      - name: profit
        description: Income minus spending.
      - name: balance
        description: The account's balance at the end of the month.

  - name: mart_monthly_spending
    description: Spending against budget, for each month and category.
    columns:
      - name: month
        description: "{{ doc('month') }}"
      - name: category
        description: "{{ doc('category') }}"
        data_tests: [not_null]
      - name: spent
        description: Total withdrawals, as a positive number.
      - name: budget
        description: The category's monthly budget; null for the category `Unfiled`.

  - name: mart_closed_quarters
    description: Quarters with data for all three months. It changes only when a quarter is complete.
    columns:
      - name: quarter
        description: The first day of the quarter.
      - name: income
        description: Total deposits.
      - name: profit
        description: Income minus spending.

  - name: mart_quarterly_tax
    description: The estimated tax for each closed quarter.
    columns:
      - name: quarter
        description: The first day of the quarter.
        data_tests: [unique]
      - name: profit
        description: Income minus spending.
      - name: tax_to_set_aside
        description: The profit times `tax_rate`, or zero for a loss.
