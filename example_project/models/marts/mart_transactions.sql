{{ config(materialized='incremental', unique_key='transaction_key') }}

select
    {{ surrogate_key(['reference']) }} as transaction_key,
    {{ surrogate_key(['statement_name']) }} as merchant_key,
    booked_on,
    statement_name,
    amount
from {{ ref('stg_bank_entries') }}
{% if is_incremental() %}
where booked_on >= (
    select coalesce(max(booked_on), date '1900-01-01') - {{ var('correction_days') }} from {{ this }}
)
{% endif %}
