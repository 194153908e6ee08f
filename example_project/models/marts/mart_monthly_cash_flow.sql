with months as (
    select
        cast(date_trunc('month', booked_on) as date) as month,
        sum(greatest(amount, 0)) as income,
        sum(greatest(-amount, 0)) as spending
    from {{ ref('mart_transactions') }}
    group by 1
)

select
    month,
    income,
    spending,
    income - spending as profit,
    {{ var('opening_balance') }} + sum(income - spending) over (order by month) as balance
from months
order by month
