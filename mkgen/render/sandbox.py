"""Jinja's sandbox. It keeps a render repeatable, or reports why it is not."""

import datetime
import math
from collections.abc import Callable, Iterator
from types import BuiltinMethodType
from typing import Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from mkgen.render.dbt_api.filters import FILTERS

CLOCK_METHODS = frozenset({"now", "today", "utcnow"})
LOCAL_TIME_METHODS = frozenset({"astimezone", "fromtimestamp", "strftime", "timestamp"})


class Sandbox(SandboxedEnvironment):
    """`on_volatile` is called with the reason why the next render may have a different result."""

    intercepted_binops = frozenset({"-"})  # the difference of two key views is a set

    def __init__(self, on_volatile: Callable[[str], object], **options: Any) -> None:
        super().__init__(**options, optimized=False)
        self._on_volatile = on_volatile
        self.filters.update(FILTERS, random=self._choose_randomly)
        self.globals["lipsum"] = self._generate_lipsum

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Any date object exposes the clock, whether it is from `modules`, a var or a query."""
        if attr in CLOCK_METHODS and _is_date_or_class(obj):
            self._on_volatile("reads the clock")
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(function) is BuiltinMethodType and _uses_local_time_zone(function, args, kwargs):
            self._on_volatile("reads the machine's time zone")
        return _sort_set(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return _sort_set(super().call_binop(context, operator, left, right))

    @jinja2.pass_context  # without it, Jinja would choose once, while it compiles
    def _choose_randomly(self, context: Context, seq: Any) -> Any:
        self._on_volatile("uses the filter `random`")
        return jinja2.filters.do_random(context, seq)

    def _generate_lipsum(self, *args: Any, **kwargs: Any) -> str:
        self._on_volatile("calls lipsum()")
        return jinja2.utils.generate_lorem_ipsum(*args, **kwargs)


def _is_date_or_class(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), datetime.date)


def _uses_local_time_zone(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    owner, name, arguments = method.__self__, method.__name__, (*args, *kwargs.values())
    if name not in LOCAL_TIME_METHODS or not _is_date_or_class(owner):
        return False
    is_naive = getattr(owner, "tzinfo", None) is None
    has_zone_argument = any(isinstance(argument, datetime.tzinfo) for argument in arguments)
    if name == "strftime":
        return any("%s" in str(argument) for argument in arguments)
    if name == "timestamp":
        return is_naive
    return not has_zone_argument or (name == "astimezone" and is_naive)


class SortedSet(set[Any]):
    """Its order does not depend on the process's hash seed."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=_get_sort_key))

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        raise KeyError("pop from an empty set")


def _sort_set(value: Any) -> Any:
    return SortedSet(value) if type(value) is set else value


def _get_sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, repr(value))
