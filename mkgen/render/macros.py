"""Resolves macro names as dbt does, and binds a macro to a render on its first call."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any

from mkgen.errors import MkgenError
from mkgen.model.macro_overrides import get_search_order
from mkgen.model.node import Macro
from mkgen.render.jinja import MacroReturn, convert_template_error
from mkgen.render.state import RenderState
from mkgen.render.values import MISSING

MAX_CALL_DEPTH = 200
# Macros are compiled under this name, so that a recursive call is resolved like any other call.
BOUND_NAME = "bound"
_OPENING_TAG = re.compile(r"(\{%[-+]?\s*)(\w+)\s+\w+(.*?)([-+]?%\})", re.DOTALL)
_CLOSING_TAG = re.compile(r"end\w+(\s*[-+]?%\})\Z")
type BoundMacro = Callable[..., Any]


class LazyNamespace(Mapping[str, Any]):
    """A mapping whose values come from `get_value`, which returns MISSING for an unknown name."""

    def __init__(self, get_value: Callable[[str], Any], names: Collection[str]) -> None:
        self._get_value, self._names = get_value, names

    def __getitem__(self, name: str) -> Any:
        if (value := self._get_value(name)) is MISSING:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class MacroResolver:
    """`overrides` maps the name of a macro to the value that it returns in a unit test."""

    def __init__(self, context: RenderState, overrides: Mapping[str, Any], is_lenient: bool):
        self._context, self._overrides, self._is_lenient = context, overrides, is_lenient
        self._environment = environment = context.environment
        self._macros = environment.macros_by_package
        package_names = (context.node.package, environment.project.name, "dbt")
        self._search_path = [self._macros[name] for name in package_names]
        self._definitions: dict[str, BoundMacro] = {}
        self._depth = 0

    def find_macro(self, name: str) -> BoundMacro | LazyNamespace | None:
        """Return a macro of the node's package, the project or dbt, or a package's namespace."""
        if self._overrides and (override := self._find_override(name)):
            return override
        for macros in self._search_path:
            if name in macros:
                return self.bind_macro(macros[name])
        if name in self._macros:
            return LazyNamespace(partial(self._get_package_macro, name), self._macros[name])
        return self._find_implicit_macro(name)

    def dispatch_macro(self, macro_name: str, namespace: str | None) -> BoundMacro:
        environment = self._environment
        names = [f"{prefix}__{macro_name}" for prefix in (environment.target["type"], "default")]
        order = get_search_order(environment.project, namespace) if namespace else []
        if namespace in self._macros or any(package in self._macros for package in order[1:]):
            candidates = [self._macros.get(package, {}).get(n) for package in order for n in names]
        else:
            candidates = [macros.get(name) for name in names for macros in self._search_path]
        if macro := next(filter(None, candidates), None):
            return self.bind_macro(macro)
        hint = f"the search order is: {', '.join(order)}" if order else None
        raise MkgenError(f"no macro is named '{names[0]}' or '{names[1]}'", hint=hint)

    def bind_macro(self, macro: Macro) -> BoundMacro:
        # Not a `partial`, whose public attributes would be accessible to templates.
        return lambda *args, **kwargs: self._call_macro(macro, args, kwargs)

    def _get_package_macro(self, package: str, name: str) -> Any:
        if package == "dbt" and (override := self._find_override(name)):
            return override
        if macro := self._macros[package].get(name):
            return self.bind_macro(macro)
        return (package == "dbt" and self._find_implicit_macro(name)) or MISSING

    def _find_override(self, name: str) -> BoundMacro | None:
        values = [self._overrides[key] for key in (name, f"dbt.{name}") if key in self._overrides]
        return (lambda *args, **kwargs: values[0]) if values else None

    def _find_implicit_macro(self, name: str) -> BoundMacro | None:
        """A built-in macro that only dispatches or runs a materialization has no source."""
        if name.startswith("materialization_"):
            kind, _, adapter = name.removeprefix("materialization_").rpartition("_")
            is_built_in = kind in self._environment.engine.capabilities.materializations
            if is_built_in and adapter in ("default", self._environment.target["type"]):
                return lambda: self._context.call_macro("run_built_in_materialization", kind)
        if f"default__{name}" not in self._macros["dbt"]:
            return None
        return lambda *args, **kwargs: self.dispatch_macro(name, "dbt")(*args, **kwargs)

    def _call_macro(self, macro: Macro, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._overrides and (name := f"{macro.package}.{macro.name}") in self._overrides:
            return self._overrides[name]
        if self._depth >= MAX_CALL_DEPTH:
            text = f"macro calls are nested past the limit of {MAX_CALL_DEPTH}, in '{macro.name}'"
            raise MkgenError(text, hint="add a base case to the recursion")
        context, templates = self._context, self._environment.templates
        source = _convert_to_macro(macro.code)
        self._depth += 1
        try:
            if (unique_id := macro.unique_id) not in self._definitions:
                context.usage.macro_ids[unique_id] = None
                definition = templates.get_definition(BOUND_NAME, source, context, self._is_lenient)
                self._definitions[unique_id] = definition
            return self._definitions[unique_id](*args, **kwargs)
        except MacroReturn as macro_return:
            return macro_return.args[0]
        except Exception as cause:
            if isinstance(cause, TypeError):
                cause.args = (str(cause).replace(repr(BOUND_NAME), repr(macro.name)),)
            error = convert_template_error(cause)
            if macro.package != "dbt":
                line = templates.find_line(cause, source, self._is_lenient, macro.line)
                error.attach_location(macro.path, line)
                if error.path == macro.path and error.line is None:
                    error.path = None  # the error is at the call site
            raise error from None
        finally:
            self._depth -= 1


@cache
def _convert_to_macro(code: str) -> str:
    """Rewrite a `macro`, `test` or `materialization` block as a macro, preserving line numbers."""

    def rewrite_tag(match: re.Match[str]) -> str:
        start, keyword, parameters, end = match.groups()
        if keyword == "materialization" or "(" not in parameters:
            parameters = "()" + "\n" * parameters.count("\n")
        return f"{start}macro {BOUND_NAME}{parameters}{end}"

    return _CLOSING_TAG.sub(r"endmacro\1", _OPENING_TAG.sub(rewrite_tag, code, count=1))
