select
    {{ surrogate_key(['upper(statement_name)']) }} as merchant_key,
    merchant,
    category
from {{ ref('merchants') }}
