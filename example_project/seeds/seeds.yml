version: 2

seeds:
  - name: merchants
    description: The bakery's customers and suppliers, by their name on the bank statement.
    columns:
      - name: statement_name
        description: The name as it appears on a statement.
        data_tests: [unique]
      - name: merchant
        description: The name to show in reports.
      - name: category
        description: "{{ doc('category') }}"

  - name: categories
    description: The accounting categories, with a budget for each spending category.
    columns:
      - name: category
        description: "{{ doc('category') }}"
        data_tests: [unique]
      - name: kind
        description: Either `income` or `spending`.
        data_tests:
          - accepted_values:
              arguments:
                values: [income, spending]
      - name: monthly_budget
        description: The spending limit per month. Null for income categories.
