select
    cast(date_trunc('quarter', month) as date) as quarter,
    sum(income) as income,
    sum(profit) as profit
from {{ ref('mart_monthly_cash_flow') }}
group by 1
having count(*) = 3
order by 1
