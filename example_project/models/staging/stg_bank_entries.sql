select
    "Reference" as reference,
    cast(strptime("Date", '%d/%m/%Y') as date) as booked_on,
    upper(trim(substr("Details", 4))) as statement_name,
    coalesce(cast("Paid in" as decimal(12, 2)), -cast("Paid out" as decimal(12, 2))) as amount
from {{ source('bank', 'exports') }}
