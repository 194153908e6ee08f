select
    merchants.merchant_key,
    merchants.merchant,
    merchants.category,
    categories.kind
from {{ ref('stg_merchants') }} as merchants
inner join {{ ref('categories') }} as categories
    on merchants.category = categories.category
