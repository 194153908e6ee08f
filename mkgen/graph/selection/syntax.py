"""Parses dbt's selectors, from a command line or from selectors.yml, into a tree."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from mkgen.errors import MkgenError, suggest_name
from mkgen.model.node import JsonDict
from mkgen.model.request import IndirectSelection

type SelectorTree = Criterion | SetExpression

SELECTORS_FILE = "selectors.yml"
CRITERION_PATTERN = re.compile(
    r"(?P<childrens_parents>@)?(?P<parents>(?P<parents_depth>[0-9]*)\+)?(?:(?P<method>[\w.]+):)?"
    r"(?P<value>(?s:.)*?)(?P<children>\+(?P<children_depth>[0-9]*))?"
)


class Criterion(NamedTuple):
    method: str
    value: object
    parents_depth: float  # the number of generations to add; infinite for a bare `+`
    children_depth: float
    has_childrens_parents: bool  # the `@` operator
    indirect_selection: IndirectSelection


class SetExpression(NamedTuple):
    operator: Callable[..., set[str]]  # `set.union`, `set.intersection` or `set.difference`
    operands: Sequence[SelectorTree]
    indirect_selection: IndirectSelection = IndirectSelection.EAGER
    source_text: str | None = None  # if set, an empty result causes a warning that quotes it


def validate_choice(description: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        hint = suggest_name(value, choices) or f"use one of {', '.join(sorted(choices))}"
        raise MkgenError(f"unknown {description} '{value}'", hint=hint)
    return value


def parse_indirect_selection(value: object) -> IndirectSelection:
    return IndirectSelection(validate_choice("indirect selection", str(value), IndirectSelection))


def parse_arguments(arguments: Sequence[str], mode: IndirectSelection) -> SetExpression:
    """Parse the values of `--select` or `--exclude`: a space is union, a comma is intersection."""
    words = " ".join(arguments).split()
    groups = ((word, [_parse_text(text, mode) for text in word.split(",")]) for word in words)
    operands = [SetExpression(set.intersection, criteria, mode, word) for word, criteria in groups]
    return SetExpression(set.union, operands, mode)


def _parse_text(text: str, mode: IndirectSelection) -> Criterion:
    match = CRITERION_PATTERN.fullmatch(text)
    assert match, "the `value` group matches any text"
    return _parse_fields(match.groupdict(), mode)


def _parse_fields(fields: JsonDict, mode: IndirectSelection) -> Criterion:
    value = fields["value"]
    if fields.get("childrens_parents") and fields.get("children"):
        hint = "remove the +, since @ already selects the children"
        raise MkgenError(f"the selector '@{value}+' has both @ and a trailing +", hint=hint)
    if "indirect_selection" in fields:
        mode = parse_indirect_selection(fields["indirect_selection"])
    name_method = "file" if str(value).lower().endswith((".sql", ".py", ".csv")) else "fqn"
    method = str(fields.get("method") or ("path" if "/" in str(value) else name_method))
    depths = _parse_depth(fields, "parents"), _parse_depth(fields, "children")
    return Criterion(method, value, *depths, bool(fields.get("childrens_parents")), mode)


def _parse_depth(fields: JsonDict, direction: str) -> float:
    depth = fields.get(f"{direction}_depth")
    if depth and not str(depth).isdecimal():
        raise MkgenError(f"`{direction}_depth` must be a non-negative integer, got '{depth}'")
    return float(depth or "inf") if fields.get(direction) else 0


def find_default_selector(selectors: dict[str, JsonDict]) -> str | None:
    names = [name for name in selectors if str(selectors[name].get("default")).lower() == "true"]
    if len(names) > 1:
        message = f"several selectors are the default: {', '.join(names)}"
        raise MkgenError(message, path=SELECTORS_FILE, hint="set `default: true` on only one")
    return names[0] if names else None


class DefinitionParser(NamedTuple):
    selectors: dict[str, JsonDict]  # the entries of selectors.yml, by name
    mode: IndirectSelection
    name_stack: tuple[str, ...] = ()  # the selectors being expanded, for cycle detection

    def push_name(self, name: str) -> DefinitionParser:
        return self._replace(name_stack=(*self.name_stack, name))

    def parse_selector(self, name: str) -> SelectorTree:
        if name not in self.selectors:
            hint = suggest_name(name, self.selectors) or f"define it in {SELECTORS_FILE}"
            raise MkgenError(f"there is no selector named '{name}'", hint=hint)
        if name in self.name_stack:
            raise self._create_error("refers to itself", " -> ".join((*self.name_stack, name)))
        return self.push_name(name)._parse_definition(self.selectors[name].get("definition"))

    def _parse_definition(self, definition: object) -> SelectorTree:
        if isinstance(definition, str):
            return _parse_text(definition, self.mode)
        if not isinstance(definition, dict):
            raise self._create_error(f"must be a string or a mapping, got {definition!r}")
        if "union" in definition or "intersection" in definition:
            return self._parse_set_expression(definition)
        fields = definition
        if len(definition) == 1 and not definition.keys() & {"method", "value", "exclude"}:
            ((method, value),) = definition.items()
            fields = {"method": method, "value": value}
        if "method" not in fields or "value" not in fields:
            raise self._create_error("requires both `method` and `value`")
        if fields["method"] == "selector":
            return self._apply_exclusions(self.parse_selector(str(fields["value"])), [fields])
        return self._apply_exclusions(_parse_fields(fields, self.mode), [fields])

    def _parse_set_expression(self, definition: JsonDict) -> SelectorTree:
        key = "union" if "union" in definition else "intersection"
        if len(definition) > 1:
            raise self._create_error(f"has other keys beside `{key}`", "move them into its list")
        items = self._get_list(definition, key)
        exclusions = [item for item in items if isinstance(item, dict) and [*item] == ["exclude"]]
        operands = [self._parse_definition(item) for item in items if item not in exclusions]
        return self._apply_exclusions(SetExpression(getattr(set, key), operands), exclusions)

    def _apply_exclusions(self, tree: SelectorTree, definitions: list[JsonDict]) -> SelectorTree:
        item_lists = (self._get_list(d, "exclude") for d in definitions if "exclude" in d)
        excluded = [self._parse_definition(item) for items in item_lists for item in items]
        return SetExpression(set.difference, [tree, *excluded]) if excluded else tree

    def _get_list(self, definition: JsonDict, key: str) -> list[Any]:
        if not isinstance(items := definition[key], list):
            raise self._create_error(f"requires a list under `{key}`, got {items!r}")
        return items

    def _create_error(self, problem: str, hint: str | None = None) -> MkgenError:
        message = f"the selector '{self.name_stack[-1]}' {problem}"
        hint = hint or "a definition is a string, a method with a value, a union or an intersection"
        return MkgenError(message, path=SELECTORS_FILE, hint=hint)
