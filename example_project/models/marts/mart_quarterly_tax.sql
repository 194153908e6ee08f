select
    quarter,
    profit,
    cast(greatest(profit, 0) * {{ var('tax_rate') }} as decimal(12, 2)) as tax_to_set_aside
from {{ ref('mart_closed_quarters') }}
order by quarter
