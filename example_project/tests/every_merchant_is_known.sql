-- An unknown merchant must not fail the build, so this only warns. Add it to seeds/merchants.csv.
{{ config(severity='warn') }}

select booked_on, statement_name, amount
from {{ ref('mart_transactions') }}
where merchant_key not in (select merchant_key from {{ ref('mart_merchants') }})
