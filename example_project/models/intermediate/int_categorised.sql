select
    cast(date_trunc('month', transactions.booked_on) as date) as month,
    coalesce(merchants.category, 'Unfiled') as category,
    transactions.amount
from {{ ref('mart_transactions') }} as transactions
left join {{ ref('mart_merchants') }} as merchants
    on transactions.merchant_key = merchants.merchant_key
