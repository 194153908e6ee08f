version: 2

sources:
  - name: bank
    description: Account statements downloaded from the bank.
    tables:
      - name: exports
        description: One CSV file for each month in `raw/`, read as text.
        config:
          meta:
            external_location: "read_csv('raw/*.csv', header = true, all_varchar = true)"
        columns:
          - name: Date
            description: The booking date, as DD/MM/YYYY.
          - name: Reference
            description: The bank's ID for the entry.
          - name: Details
            description: A two-letter payment code, followed by the counterparty's name.
          - name: Paid in
            description: The amount deposited, or null.
          - name: Paid out
            description: The amount withdrawn, or null.

models:
  - name: stg_bank_entries
    description: The exports with parsed dates, one signed amount, and the payment code removed.
    columns:
      - name: reference
        description: The bank's ID for the entry. A duplicate means that an export was saved twice.
        data_tests: [unique]
      - name: amount
        description: "{{ doc('amount') }}"

  - name: stg_merchants
    description: The merchants, each with the key that joins it to transactions.
    columns:
      - name: category
        description: "{{ doc('category') }}"
        data_tests:
          - relationships:
              arguments:
                to: ref('categories')
                field: category
