select
    entries.month,
    entries.category,
    -sum(entries.amount) as spent,
    categories.monthly_budget as budget
from {{ ref('int_categorised') }} as entries
left join {{ ref('categories') }} as categories
    on entries.category = categories.category
where entries.amount < 0
group by entries.month, entries.category, categories.monthly_budget
order by entries.month, entries.category
