"""Typed random SQL expressions. A `scope` maps each column reference to its `TypeClass`."""

from enum import Enum, auto


class TypeClass(Enum):
    INTEGER = auto()  # of any width
    TEXT = auto()
    DIGITS = auto()  # text that casts to an integer, such as '1' and '01'
    TEMPORAL = auto()  # DATE or TIMESTAMP
    DOUBLE = auto()  # multiples of 0.25, so that sums are exact
    COLLATED = auto()  # text with COLLATE NOCASE


INTEGER, TEXT, DIGITS, TEMPORAL, DOUBLE, COLLATED = TypeClass

LITERALS = {
    INTEGER: ["0", "1", "2", "3"],
    TEXT: ["'a'", "'A'", "'b'", "''"],
    DIGITS: ["'1'", "'01'", "'2'"],
    TEMPORAL: ["date '2026-01-02'", "timestamp '2026-01-03 00:00:00'"],
    DOUBLE: ["0.0::double", "1.5::double"],
    COLLATED: ["'a'", "'B'"],
}
# By argument type, the templates and their result types. None exposes a zero's sign as a value.
FUNCTIONS = {
    INTEGER: [
        *(("({} + 1)", INTEGER), ("({} % 3)", INTEGER), ("({} // 2)", INTEGER)),
        *(("nullif({}, 1)", INTEGER), ("{}::bigint", INTEGER), ("{}::varchar", TEXT)),
    ],
    TEXT: [("lower({})", TEXT), ("({} || 'x')", TEXT), ("length({})", INTEGER)],
    DIGITS: [("{}::integer", INTEGER), ("length({})", INTEGER)],
    TEMPORAL: [
        *(("{}::date", TEMPORAL), ("date_trunc('month', {})", TEMPORAL), ("day({})", INTEGER)),
        *(("({} + interval 1 day)", TEMPORAL), ("strftime({}, '%m')", TEXT)),
    ],
    DOUBLE: [("(-{})", DOUBLE), ("({} * 2)", DOUBLE), ("floor({})::integer", INTEGER)],
    COLLATED: [("length({})", INTEGER)],
}
AGGREGATES = {
    INTEGER: [("sum({0})", INTEGER), ("sum(distinct {0})", INTEGER), ("bit_or({0})", INTEGER)],
    TEXT: [("left(string_agg({0}, '' order by {0}), 6)", TEXT)],
    DOUBLE: [("sum({0})", DOUBLE)],
}
IMPLICIT_CASTS = [{INTEGER, DIGITS}, {INTEGER, DOUBLE}, {TEXT, COLLATED}]


def filter_scope(scope, type_class):
    return [reference for reference in scope if scope[reference] is type_class]


def generate_expression(rng, scope, depth=2):
    """Return the SQL and the type class of an expression that references a column."""
    if depth == 0 or rng.random() < 0.55:
        return rng.choice(list(scope.items()))
    sql, type_class = generate_expression(rng, scope, depth - 1)
    if type_class is COLLATED or rng.random() < 0.65:
        template, result_type = rng.choice(FUNCTIONS[type_class])
        return template.format(sql), result_type
    other = rng.choice(filter_scope(scope, type_class) + LITERALS[type_class])
    if rng.random() < 0.6:
        return f"coalesce({sql}, {other})", type_class
    return f"case when {generate_condition(rng, scope, 0)} then {sql} else {other} end", type_class


def generate_condition(rng, scope, depth=1):
    if depth and rng.random() < 0.25:
        left, right = (generate_condition(rng, scope, depth - 1) for _ in range(2))
        return f"({left} {rng.choice(['and', 'or', 'or'])} {right})"
    sql, type_class = generate_expression(rng, scope, depth)
    literals = LITERALS[type_class]
    operand = rng.choice([r for r in filter_scope(scope, type_class) if r != sql] + literals)
    comparison = f"{sql} {rng.choice(['<>', '>=', '<=', 'is distinct from'])} {operand}"
    others = [f"{sql} is not null", f"{sql} is null", f"{sql} in ({', '.join(literals[:3])})"]
    return rng.choices([comparison, *others], [8, 2, 1, 1])[0]


def generate_aggregate(rng, scope):
    sql, type_class = generate_expression(rng, scope, 1)
    template, result_type = rng.choice(
        [
            *(("count(*)", INTEGER), ("count({0})", INTEGER), ("count(distinct {0})", INTEGER)),
            *(("min({0})", type_class), ("max({0})", type_class)),
            *AGGREGATES.get(type_class, []) * 2,
        ]
    )
    aggregate = template.format(sql)
    if result_type is not TEXT and rng.random() < 0.15:
        aggregate += f" filter (where {generate_condition(rng, scope, 0)})"
    return aggregate, result_type


def generate_join_condition(rng, left_scope, right_scope):
    """Return an equality between the scopes, or None if no types are comparable."""
    pairs = [
        (left, right)
        for left, left_type in left_scope.items()
        for right, right_type in right_scope.items()
        if left_type is right_type or {left_type, right_type} in IMPLICIT_CASTS
    ]
    if not pairs:
        return None
    left, right = rng.choices(
        pairs, [3 if left_scope[left] is right_scope[right] else 1 for left, right in pairs]
    )[0]
    type_class = left_scope[left]
    if type_class is right_scope[right] and rng.random() < 0.2:
        template, result_type = rng.choice(FUNCTIONS[type_class])
        left = template.format(left)
        if result_type is not type_class or rng.random() < 0.5:
            right = template.format(right)
    operator = "is not distinct from" if rng.random() < 0.15 else "="
    return f" {operator} ".join(rng.sample([left, right], 2))
