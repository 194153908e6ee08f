"""The queries on PostgreSQL's system catalogs."""

_CLASSES = "pg_class c join pg_namespace n on n.oid = c.relnamespace"
_KEY = "current_database() || '.' || n.nspname || '.' || c.relname"
_NOT_SYSTEM = "n.nspname !~ '^pg_' and n.nspname != 'information_schema'"

SCHEMA = "case n.oid when pg_my_temp_schema() then 'pg_temp' else n.nspname end"
RELATIONS = f"""
select {SCHEMA}, c.relname, c.relkind from {_CLASSES}
where c.relkind in ('r', 'p', 'f', 'v', 'm') and ({_NOT_SYSTEM} or n.oid = pg_my_temp_schema())
"""
CURRENT_DATE = """
select to_char(current_date, 'YYYY-MM-DD'), date_part('epoch', (current_date + 1)::timestamptz)
"""

# `used` has the types that {roots} selects, and all that they contain at any depth.
_USED_TYPES = """
with recursive used(type) as (
  {roots}
  union select part from used join pg_type t on t.oid = type and t.oid >= 16384, lateral (
    select unnest(array[t.typelem, t.typbasetype])
    union all select atttypid from pg_attribute where attrelid = t.typrelid and attnum > 0
    union all select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid)
  ) as parts(part)
)"""
# These change the text of a value without creating a new row version.
_ENUM_LABELS = """(
  select string_agg(quote_literal(enumlabel), ' ' order by enumtypid, enumsortorder)
  from used join pg_enum on enumtypid = type
)"""
_COMPOSITE_FIELDS = """(
  select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ' '
    order by typname, attnum, t.oid)
  from used join pg_type t on t.oid = type
  join pg_attribute on attrelid = typrelid and attnum > 0 and not attisdropped
)"""
_TYPE_DEFINITIONS = f"({_USED_TYPES} select concat({_ENUM_LABELS}, {_COMPOSITE_FIELDS}))"
_COLUMN_TYPES = "select atttypid from pg_attribute where attrelid = {oid} and attnum > 0"
_VIEW_TYPES = """
select refobjid from pg_depend
where classid = 'pg_rewrite'::regclass and objid = r.oid and refclassid = 'pg_type'::regclass
"""

# pg_get_viewdef would lock what the view reads. Its parse tree follows a relation that is renamed.
VIEW_DIGESTS = f"""
select lower({_KEY}), md5(r.ev_action::text || coalesce((
  select string_agg(distinct (pg_identify_object(d.refclassid, d.refobjid, d.refobjsubid)).identity,
    ' ')
  from pg_depend d where d.classid = 'pg_rewrite'::regclass and d.objid = r.oid), '')
  || {_TYPE_DEFINITIONS.format(roots=_VIEW_TYPES)})
from {_CLASSES} join pg_rewrite r on r.ev_class = c.oid and r.rulename = '_RETURN'
where c.relkind = 'v' and {_NOT_SYSTEM}
"""

_HAS_NAME = "(n.nspname, c.relname) = {name}"
VIEW_QUERY = f"select pg_get_viewdef(c.oid) from {_CLASSES} where {_HAS_NAME}"
# A view reads with its owner's privileges, policies and user mappings.
HIDDEN_VIEW_INPUTS = f"""
select 1 from {_CLASSES} join pg_rewrite r on r.ev_class = c.oid and r.rulename = '_RETURN'
join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
join pg_class base on d.refclassid = 'pg_class'::regclass and base.oid = d.refobjid
where {_HAS_NAME} and base.oid != c.oid and pg_get_userbyid(c.relowner) != current_user
  and coalesce(c.reloptions::text, '') !~* 'security_invoker=(t|y|on|1)'
  and (base.relrowsecurity or base.relkind = 'f' or not has_table_privilege(base.oid, 'select')
    or not has_schema_privilege(base.relnamespace, 'usage'))
limit 1
"""
READABLE_COLUMNS = f"""
select attname, format_type(atttypid, atttypmod)
from {_CLASSES} join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
where {_HAS_NAME} and has_column_privilege(c.oid, attnum, 'select') order by attnum
"""

SETTINGS = """
select name, current_setting(name) from unnest(array[
  'timezone', 'datestyle', 'intervalstyle', 'search_path', 'extra_float_digits', 'bytea_output',
  'lc_monetary', 'lc_numeric', 'lc_time', 'default_text_search_config', 'transform_null_equals'
]) as name
union all select 'version', current_setting('server_version_num')
union all select 'user', current_user
"""
# SQL does not name the function behind an operator or a cast, so those count for every node.
OPERATORS_SETTING = "operators and casts"
OPERATORS = f"""
select '{OPERATORS_SETTING}', md5(string_agg(
  concat_ws(' ', p.oid, p.prosrc, p.prosqlbody, case when provolatile != 'i' then now() end),
  ' ' order by p.oid))
from pg_proc p
where p.oid >= 16384
  and p.oid in (select oprcode::oid from pg_operator union all select castfunc from pg_cast)
  and not exists (select from pg_depend where objid = p.oid and deptype in ('e', 'i'))
having count(*) > 0
"""

# Equal snapshots see the same commits. A crash empties unlogged tables without any.
EPOCH = """
select concat_ws(' ', pg_current_snapshot(), date_part('epoch', pg_postmaster_start_time()),
  (select oid from pg_database where datname = current_database()),
  (select count(*) from pg_class where relpersistence = 'u' and pg_relation_size(oid) = 0))
"""

# Like a collation, the field names of a composite type are in neither its name nor its text.
COLLATIONS = f"""
select coalesce(string_agg(attname || ' ' || attcollation::regcollation, ' ' order by attnum), '')
  || coalesce(({_USED_TYPES.format(roots=_COLUMN_TYPES)} select {_COMPOSITE_FIELDS}), '')
from pg_attribute where attrelid = {{oid}} and attcollation not in (0, 100) and not attisdropped
"""

# The composite fields in each user-defined type, which a query may name only in a cast.
TYPES = f"""
select lower(typname), string_agg(fields, ' ' order by typnamespace::regnamespace::text)
from pg_type root, lateral (
  {_USED_TYPES.format(roots="select root.oid")} select {_COMPOSITE_FIELDS}
) as definition(fields)
where root.oid >= 16384 and fields is not null and (typtype = 'd'
  or typrelid in (select oid from pg_class where relkind = 'c'))
group by 1
"""

FOREIGN_KEYS = f"""
select distinct n.nspname, c.relname, pn.nspname, p.relname
from {_CLASSES} join pg_constraint k on k.conrelid = c.oid and k.contype = 'f'
join pg_class p on p.oid = k.confrelid join pg_namespace pn on pn.oid = p.relnamespace
"""

_TABLE_TYPES = _COLUMN_TYPES.format(oid="c.oid")
# The tables among {names} whose rows are all in local heaps, and are the same for every user.
# A regclass or aclitem value prints as the current name of another object, so it has no version.
VERSIONED_TABLES = f"""
with recursive hierarchy(root, member) as (
  select c.oid, c.oid from {_CLASSES} where (n.nspname, c.relname) in (values {{names}})
  union select root, inhrelid from hierarchy join pg_inherits on inhparent = member
), heaps as (
  select root, string_agg(m.oid || ':' || m.relfilenode, ' ' order by m.oid) as files
  from hierarchy join pg_class m on m.oid = member left join pg_am a on a.oid = m.relam
  group by root
  having bool_and(m.relispopulated and not m.relrowsecurity
    and (m.relkind = 'p' or coalesce(a.amname = 'heap', false)))
)
select n.nspname, c.relname, md5(files || (
  select string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod, attcollation,
    format_type(atttypid, atttypmod)), ' ' order by attnum)
  from pg_attribute where attrelid = c.oid and not attisdropped
) || {_TYPE_DEFINITIONS.format(roots=_TABLE_TYPES)} || coalesce((
  select string_agg(adbin::text, ' ' order by adrelid, adnum)
  from hierarchy f join pg_attrdef on adrelid = member
  join pg_attribute on attrelid = adrelid and attnum = adnum and attgenerated != ''
  where f.root = c.oid
), '') || coalesce((
  select string_agg(oid::text, ' ' order by oid) from pg_constraint where conrelid = c.oid
), ''))
from {_CLASSES} join heaps on root = c.oid
where has_table_privilege(c.oid, 'select') and has_schema_privilege(n.oid, 'usage') and not exists (
  {_USED_TYPES.format(roots=_TABLE_TYPES)}
  select from used join pg_type t on t.oid = type
  where t.oid < 16384 and typname ~ '^_?(reg|aclitem)'
)
"""
# Every insert and update makes a row version with a new transaction id. Freezing keeps it.
ROW_VERSIONS = """
count(*) || ' ' || coalesce(sum(hashtidextended(ctid, hashint8extended(xmin::text::int8, 1))), 0)
"""

# Enum labels and user-defined text search objects are catalog state that has no version.
BUILT_IN_FUNCTIONS = """
select proname, bool_or(provolatile = 'v'
  or provolatile = 's' and proname ~ '^(pg_|has_|to_reg|txid_|inet_)|_to_xml|_description$'
  or proname in ('enum_range', 'enum_first', 'enum_last')
  or proname ~ 'to_tsvector$|to_tsquery$|^ts_(headline|lexize)$' and exists (
    select from pg_ts_config where oid >= 16384 union all select from pg_ts_dict where oid >= 16384
  ))
from pg_proc where oid < 16384 group by 1
"""
# The body of another role's SECURITY DEFINER function may read rows that are hidden from the user.
STORED_FUNCTIONS = """
select lower(proname), lower(nspname), provolatile,
  lanname = 'sql' and prosqlbody is null and proconfig is null
    and not (prosecdef and pg_get_userbyid(proowner) != current_user),
  prosrc, coalesce(pg_get_expr(proargdefaults, 0), '1'),
  concat_ws(' ', pronamespace::regnamespace, proargnames, proargtypes, prorettype, proisstrict,
    proconfig, md5(prosrc || coalesce(prosqlbody::text, '')),
    (select agginitval from pg_aggregate where aggfnoid = p.oid)),
  array(select used.proname::text from pg_depend d join pg_proc used on used.oid = d.refobjid
    where d.classid = 'pg_proc'::regclass and d.objid = p.oid and d.refclassid = d.classid),
  lanname not in ('c', 'internal') and prosrc ~* '\\m(from|execute|table)\\M' or exists (
    select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid
      and refclassid = 'pg_class'::regclass)
from pg_proc p join pg_language l on l.oid = prolang join pg_namespace n on n.oid = pronamespace
where p.oid >= 16384 order by 1, 7
"""
# A digest omits what a post-hook may alter, such as the owner or a setting.
OVERLOADS = """
select format('%I.%I(%s)', nspname, proname, oidvectortypes(proargtypes)), p.oid::int8,
  md5(concat_ws(' ', prosrc, proargnames, format_type(prorettype, null), provolatile,
    pg_get_expr(proargdefaults, 0))),
  p.xmin || ' ' || p.ctid
from pg_proc p join pg_namespace n on n.oid = pronamespace
where p.oid >= 16384 and (lower(nspname), lower(proname)) = (lower({schema}), lower({name}))
order by 1
"""
