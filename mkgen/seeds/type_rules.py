"""The type rules of seed columns. A column uses the first rule that all of its cells pass.

A rule inferred from a sample is therefore correct if and only if the remaining cells pass it too:
the preceding rules have already failed. The patterns are valid in both Python and DuckDB.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from mkgen.model.duckdb_quoting import quote_string

# Placeholders in a rule's SQL: the cell's text, and its cast value (null if the cast fails).
CELL, CAST_VALUE = "\0", "\1"
MAX_DECIMAL_PRECISION = 38
QUOTED_EMPTY_STRING = "''"  # null in dbt-duckdb, which the seeds of dbt-utils rely on

_NULL = r"(?i:null)?"
_DIGITS = r"(?:0|[1-9][0-9]*)"
_EXPONENT = r"[eE][+-]?[0-9]{1,3}"
_WITH_POINT = rf"(?:{_DIGITS}\.[0-9]*|\.[0-9]+)"
_INTEGER = r"[+-]?(?:(?:0|[1-9][0-9]{0,8}|[12][0-9]{9})(?:\.0*)?|\.0+)"
_SCIENTIFIC = rf"[+-]?(?:{_DIGITS}|{_WITH_POINT}){_EXPONENT}"
# A long integer with a plus sign is excluded, because it is probably a telephone number.
_FIXED_POINT = rf"{_INTEGER}|-?{_DIGITS}|[+-]?{_WITH_POINT}"
# A double preserves every number of up to 15 digits.
_MAX_15_DIGITS = "|".join(
    rf"-?[1-9][0-9]{{0,{n - 1}}}(?:\.[0-9]{{0,{15 - n}}})?" for n in (3, 8, 13)
)
_DATE = r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_HOUR = r"(?:[01]?[0-9]|2[0-3])"
_DATE_AND_TIME = rf"{_DATE} +{_HOUR}:[0-9]{{1,2}}:[0-9]{{1,2}}"
_ISO_MICROS = rf"{_DATE}T{_HOUR}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]{{1,6}}0*)?)?"
_UTC = r"(?:Z|[+-]00(?::?00)?)"
_OFFSET = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
_ISO_ANY_TIMESTAMP = rf"{_DATE}T{_HOUR}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]+)?)?{_OFFSET}?"
_YEAR_LAST = r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})"
_OTHER_DATES = rf"{_YEAR_LAST}|[0-9]{{1,4}}(?:/[0-9]{{1,2}}/|\.[0-9]{{2}}\.|-[0-9]{{2}}-)[0-9]{{2}}"
_MONTH_NAME = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = "[0-9]{1,2}(?:st|nd|rd|th|[.])?"
_NAMED_DATES = (
    f"(?:[A-Za-z]{{3,9}},? )?(?:{_DAY}[-/ ]?{_MONTH_NAME}|{_MONTH_NAME}(?:[-/ ]{_DAY})?)"
    f",?[-/ ]?(?:[0-9]{{2}}){{1,2}}|[0-9]{{4}}[-/ ]{_MONTH_NAME}[-/ ][0-9]{{1,2}}"
)
_NON_ISO_DATE = f"(?:{_OTHER_DATES}|{_NAMED_DATES})(?:,?[ T].*)?"
_POINT_GROUPED = r"[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+"
# 1.200 is 1.2 or 1200, depending on the locale that wrote it.
AMBIGUOUS_NUMBER = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"
_CURRENCY = r"[$€£¥₹]?"
_GROUPED = "[0-9]+(?:[,_' \xa0\u202f][0-9]{2,3})*(?:[.,][0-9]+)?|[0-9]+(?:[.][0-9]{3})+,[0-9]+"
_FORMATTED = f"[(+\u2212-]?{_CURRENCY} ?-?(?:{_GROUPED}) ?{_CURRENCY}[%)-]?|{_POINT_GROUPED}"


def _allow_padding(pattern: str) -> str:
    return rf"[ \t]*(?:{pattern})[ \t]*"


def _format_match(pattern: str) -> str:
    return f"regexp_full_match({CELL}, {quote_string(_allow_padding(pattern))})"


@cache
def compile_matcher(pattern: str) -> Callable[[str], object]:
    """Return a predicate for a cell that matches `pattern` or is null, ignoring padding."""
    return re.compile(_allow_padding(f"{pattern}|{_NULL}")).fullmatch


class TypeRule(NamedTuple):
    """A cell passes if it is null, or if it can be cast and satisfies one of `conditions`."""

    sql_type: str
    pattern: str = "(?s:.*)"  # necessary: every cell that satisfies a condition matches it
    valid_pattern: str = ""  # sufficient: every cell that matches it satisfies a condition
    conditions: tuple[str, ...] = ("true",)  # SQL, cheapest first, since evaluation short-circuits
    cast_input: str = CELL
    warning: str = ""
    error: str = ""  # if set, a column with this rule is rejected
    is_verbatim: bool = False  # cells are loaded unchanged and without validation

    @property
    def try_cast_sql(self) -> str:
        return f"try_cast({self.cast_input} as {self.sql_type})"

    @property
    def unvalidated_sql(self) -> str:
        if self.is_verbatim:
            return f"nullif({CELL}, {quote_string(QUOTED_EMPTY_STRING)})"
        return f"cast({self.cast_input} as {self.sql_type})"

    def format_case(self, pass_sql: str, fail_sql: str) -> str:
        """Return a CASE of `pass_sql`, `fail_sql` or null. It is flat, since nesting is slower."""
        first_branch, *other_branches = (
            f"when {CAST_VALUE} is not null and {sql} then {pass_sql}" for sql in self.conditions
        )
        return (
            f"case {first_branch} when {CELL} is null then null {' '.join(other_branches)}"
            f" when {_format_match(_NULL)} then null else {fail_sql} end"
        )


def _build_rule(sql_type: str, pattern: str, *fast_conditions: str) -> TypeRule:
    return TypeRule(sql_type, pattern, pattern, (*fast_conditions, _format_match(pattern)))


def _build_text_rule(pattern: str, reason: str) -> TypeRule:
    warning = f"is text, {reason}; declare its type in column_types"
    return _build_rule("text", pattern)._replace(warning=warning, is_verbatim=True)


def _format_digits(number_sql: str) -> str:
    return f"trim(regexp_replace({number_sql}, '[eE].*|[^0-9]', '', 'g'), '0')"


# Casting back to text costs a third of a regex match, and most cells are in DuckDB's own format.
_ROUND_TRIPS = f"{CAST_VALUE}::varchar = {CELL}"
_AS_DOUBLE = f"try_cast({CELL} as double)"
_IS_INTEGRAL = f"{_AS_DOUBLE} = trunc({_AS_DOUBLE})"
_PRECISION = f"greatest(length({_format_digits(CELL)}) - 1, 0)"
_REFORMATTED = f"printf('%.' || {_PRECISION} || 'e', {CAST_VALUE})"
# Only the cast to boolean rejects padding.
_UNPADDED = f"if({CELL} in ('true', 'false'), {CELL}, trim({CELL}, ' \t'))"
_NOT_FINITE = r"[+-]?(?i:nan|inf|infinity)"
_SMALL_EXPONENT = rf"[+-]?{_DIGITS}(?:\.[0-9]*)?[eE]\+?0?[0-9]"
_IS_SCALED_INTEGER = f"{_format_match(_SMALL_EXPONENT)} and {_IS_INTEGRAL}"
_EXACT_DOUBLE = rf"{_MAX_15_DIGITS}|-?0(?:\.[0-9]{{0,15}})?"

TEXT = TypeRule("text", is_verbatim=True)
INTEGER = TypeRule(
    "integer",
    pattern=f"{_INTEGER}|{_SMALL_EXPONENT}",
    valid_pattern=_INTEGER,
    conditions=(_ROUND_TRIPS, _format_match(_INTEGER), _IS_SCALED_INTEGER),
)
# A double preserves a number if formatting it with the same precision gives the same digits.
DOUBLE = TypeRule(
    "double precision",
    pattern=f"{_FIXED_POINT}|{_SCIENTIFIC}|{_NOT_FINITE}",
    valid_pattern=_EXACT_DOUBLE,
    conditions=(
        f"strlen({CELL}) < 17 and {_format_match(_EXACT_DOUBLE)}",
        _ROUND_TRIPS,
        _format_match(_NOT_FINITE),
        f"{_format_match(f'{_FIXED_POINT}|{_SCIENTIFIC}')}"
        f" and {_format_digits(_REFORMATTED)} = {_format_digits(CELL)}",
    ),
)
# A placeholder for `decimal(38, scale)` until the column's maximum scale is known.
UNSIZED_DECIMAL = _build_rule("text", _FIXED_POINT)
LONG_NUMBER = _build_text_rule(
    DOUBLE.pattern, "because no numeric type preserves all of its digits"
)
SCALE_SQL = rf"length(regexp_extract({CELL}, '\.([0-9]*[1-9])', 1))"
INTEGER_DIGITS_SQL = f"length(regexp_extract({CELL}, '^[^.0-9]*0?([0-9]*)', 1))"

DEFAULT_RULES = (
    INTEGER,
    _build_rule("bigint", rf"{_INTEGER}|-?[1-9][0-9]{{0,18}}(?:\.0*)?", _ROUND_TRIPS),
    _build_rule("decimal(38,0)", rf"{_INTEGER}|-?[1-9][0-9]{{0,37}}(?:\.0*)?"),
    DOUBLE,
    UNSIZED_DECIMAL,
    LONG_NUMBER,
    _build_rule("date", _DATE, f"strlen({CELL}) = 10 and {_ROUND_TRIPS}"),
    _build_rule("timestamp", _DATE_AND_TIME, f"strlen({CELL}) = 19 and {_ROUND_TRIPS}"),
    _build_rule("timestamp", f"{_ISO_MICROS}{_UTC}?"),
    _build_rule("timestamp with time zone", f"{_ISO_MICROS}{_OFFSET}"),
    _build_text_rule(_ISO_ANY_TIMESTAMP, "because a timestamp would lose an offset or digits"),
    _build_rule("boolean", "(?i:true|false)", _ROUND_TRIPS)._replace(cast_input=_UNPADDED),
    _build_text_rule(r"[+-]?[0-9]+(?:\.[0-9]*)?", "to keep leading zeros and plus signs"),
    _build_text_rule(_NON_ISO_DATE, "because its dates are not written YYYY-MM-DD"),
    _build_text_rule(_FORMATTED, "because its numbers have separators or symbols"),
    TEXT,
)


def _exclude_ambiguous_numbers(rule: TypeRule) -> TypeRule:
    lookahead = rf"(?!{AMBIGUOUS_NUMBER}[ \t]*$)"  # only Python matches these two patterns
    is_unambiguous = f"not {_format_match(AMBIGUOUS_NUMBER)}"
    return rule._replace(
        pattern=f"{lookahead}(?:{rule.pattern})",
        valid_pattern=f"{lookahead}(?:{rule.valid_pattern})",
        conditions=tuple(f"{sql} and {is_unambiguous}" for sql in rule.conditions),
    )


# Replaces DEFAULT_RULES in a file that has decimal commas, where a point may separate thousands.
DECIMAL_COMMA_RULES = (
    *map(_exclude_ambiguous_numbers, DEFAULT_RULES[: DEFAULT_RULES.index(UNSIZED_DECIMAL)]),
    _build_text_rule(
        f"{DOUBLE.pattern}|{_POINT_GROUPED}",
        "because the file has decimal commas and a point may separate thousands",
    ),
    *DEFAULT_RULES[DEFAULT_RULES.index(LONG_NUMBER) + 1 :],
)


def has_decimal_commas(cells: set[str]) -> bool:
    """Return whether all `cells` are numbers, and one is valid only with a decimal comma."""
    number = r"(?:[0-9]+|[0-9]{1,3}(?:[. '\xa0\u202f][0-9]{3})+)(?:,[0-9]+)?"
    is_number = compile_matcher(f"[+\u2212-]?{_CURRENCY} ?-?{number}[ \xa0]?{_CURRENCY}%?")
    needs_comma = re.compile(r",(?![0-9]{3}(?![0-9]))|\..*[.,]|(?<![0-9])0,|[0-9]{4},").search
    return all(map(is_number, cells)) and any(map(needs_comma, cells))


def build_decimal_rule(integer_digits: int, scale: int) -> TypeRule:
    if integer_digits + scale > MAX_DECIMAL_PRECISION:
        return LONG_NUMBER
    return UNSIZED_DECIMAL._replace(sql_type=f"decimal({MAX_DECIMAL_PRECISION},{scale})")


def build_rules(sql_type: str, uses_decimal_commas: bool) -> tuple[TypeRule, ...]:
    """Return the rules for a type from `column_types`. A type with a precision may round."""
    name, rule = " ".join(sql_type.lower().split()), partial(TypeRule, sql_type)
    if re.fullmatch(r"(n?varchar|text|string|bpchar|char|character( varying)?) ?(\(.*\))?", name):
        return (rule(is_verbatim=True),)
    if re.fullmatch(r"u?(tiny|small|big|huge)?int(eger)?\d*|long|short|signed", name):
        has_fraction = _format_match(r".*\.[0-9]*[1-9][0-9]*")
        is_integral = f"not {has_fraction} and coalesce({_IS_INTEGRAL}, true)"
        if uses_decimal_commas:
            is_integral += f" and not {_format_match(AMBIGUOUS_NUMBER)}"
        return (rule(conditions=(_ROUND_TRIPS, is_integral)),)
    if match := re.fullmatch(r"(?:decimal|numeric|dec) ?(\( ?\d+ ?(?:, ?(\d+) ?)?\))?", name):
        scale = int(match[2] or 0) if match[1] else 3
        is_within_scale = _format_match(rf"[^.eE]*(?:\.[0-9]{{0,{scale}}}0*)?")
        is_exact = f"{_format_match('.*[eE].*')} and {CAST_VALUE}::double = {_AS_DOUBLE}"
        rounding_rule = rule(warning=f"is rounded to fit {sql_type}")
        return rule(conditions=(is_within_scale, is_exact)), rounding_rule
    if re.fullmatch(r"date|datetime|timestamp[^\[]*", name):
        return _build_temporal_rules(sql_type, name)
    return (rule(cast_input=_UNPADDED if name in ("bool", "boolean") else CELL),)


def _build_temporal_rules(sql_type: str, normalized_type: str) -> tuple[TypeRule, ...]:
    # DuckDB would parse 01/02/24 as a date in the year 1.
    is_year_first = is_lossless = f"not {_format_match('[0-9]{1,2}[^0-9].*')}"
    if normalized_type == "date":
        lossy_pattern, lost_part = r".*[ T][0-9:.]*[1-9].*", "time of day"
    else:
        lossy_pattern, lost_part = r".*:[0-9.]+ ?[+-][0:]*[1-9][0-9:]*", "offset from UTC"
    if not normalized_type.endswith(("tz", "with time zone")):
        is_lossless += f" and not {_format_match(lossy_pattern)}"
    is_year_last = _format_match(rf"{_YEAR_LAST}(?:[ T][0-9:.]*)?")
    day_first = rf"regexp_replace({CELL}, '{_YEAR_LAST}', '\3-\2-\1')"
    month_first = rf"regexp_replace({CELL}, '{_YEAR_LAST}', '\3-\1-\2')"
    month_first_value = f"try_cast({month_first} as {sql_type})"
    is_ambiguous = f"{is_year_last} and {month_first_value} is not null"
    rule = partial(TypeRule, sql_type)
    year_last_rule = partial(rule, conditions=(is_year_last,), cast_input=day_first)
    return (
        rule(conditions=(_ROUND_TRIPS, is_lossless)),
        rule(conditions=(is_year_first,), warning=f"loses its {lost_part} as a {sql_type}"),
        year_last_rule(conditions=(f"{is_year_last} and {CAST_VALUE} = {month_first_value}",)),
        year_last_rule(conditions=(is_ambiguous,), error="could have the day or the month first"),
        year_last_rule(warning="is read with the day first"),
        year_last_rule(cast_input=month_first, warning="is read with the month first"),
    )
