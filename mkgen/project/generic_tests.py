"""Creates a node for each of a YAML entry's `data_tests`, with the name and id that dbt uses."""

import hashlib
import re
from collections.abc import Iterator

from mkgen.errors import MkgenError, find_line
from mkgen.model.configs import get_entry_config, is_flag_enabled, to_list
from mkgen.model.node import JsonDict, Node, ResourceType
from mkgen.project.files import read_text, require_type
from mkgen.project.locations import PropertyFile

TEST_KEYS = ("data_tests", "tests")
CONFIG_KEYS = frozenset(
    {"severity", "tags", "enabled", "where", "limit", "warn_if", "error_if", "fail_calc"}
    | {"store_failures", "store_failures_as", "meta", "database", "schema", "alias", "sql_header"}
)
MAX_ALIAS_LENGTH = 63
_NON_WORD_CHARACTERS = re.compile(r"[^0-9a-zA-Z_]+")
_TEST_NAME = re.compile(r"(?:(\w+)\.)?(\w+)")


def create_tests(subject: Node, entry: JsonDict, file: PropertyFile) -> Iterator[Node]:
    """Yield the tests of `entry` and its columns. `subject` is the node that they test."""
    # Without this flag, the key `arguments` is an ordinary argument of the test.
    should_unpack = is_flag_enabled(file.tree.project, "require_generic_test_arguments_property")
    for parent in (*entry["columns"].values(), entry):
        column_arguments = {}
        tags = subject.tags if subject.is_source else []
        if parent is not entry:
            name, is_quoted = parent["name"], _is_quoted(parent, entry, subject)
            name = file.dialect.quote_identifier(name) if is_quoted else name
            column_arguments["column_name"] = name
            tags += to_list(parent.get("tags")) + to_list(get_entry_config(parent).get("tags"))
        for key in TEST_KEYS:
            for definition in parent.get(key) or ():
                test_name, arguments = _parse_definition(definition, file.path, subject)
                arguments = arguments | column_arguments
                if should_unpack and isinstance(arguments.get("arguments"), dict):
                    arguments |= arguments.pop("arguments")
                yield _create_test(subject, test_name, arguments, tags, file)


def _is_quoted(column: JsonDict, entry: JsonDict, subject: Node) -> bool:
    if column.get("quote") is not None:
        return bool(column["quote"])
    if subject.is_source:
        return bool(subject.config.get("quoting", {}).get("column"))
    return bool(entry.get("quote_columns"))


def _parse_definition(definition: str | JsonDict, path: str, subject: Node) -> tuple[str, JsonDict]:
    """Return the generic test's name and its arguments."""
    mapping: JsonDict = {definition: {}} if isinstance(definition, str) else dict(definition)
    if "test_name" in mapping:
        mapping = {str(mapping.pop("test_name")): mapping}
    test_name, arguments = next(iter(mapping.items()), ("", None))
    is_valid = len(mapping) == 1 and isinstance(arguments, dict | None)
    if is_valid and _TEST_NAME.fullmatch(str(test_name)):
        return str(test_name), arguments or {}
    message = "must be a name, or a mapping from one name to its arguments"
    line = find_line(read_text(path), subject.name, str(test_name))
    hint = "indent the test's arguments further than its name"
    raise MkgenError(f"a test on '{subject.name}' {message}", path=path, line=line, hint=hint)


def _create_test(
    subject: Node, test_name: str, arguments: JsonDict, tags: list[str], file: PropertyFile
) -> Node:
    namespace, _, macro = test_name.rpartition(".")
    config = {key: arguments.pop(key) for key in list(arguments) if key in CONFIG_KEYS}
    nested_config = arguments.pop("config", None)
    config |= require_type(nested_config, dict, "`config`", file.path, subject.name, test_name)
    config = file.renderer.render_value(config, file.path)
    config = {key: value for key, value in config.items() if value is not None}
    unrendered_config = dict(config)  # dbt renders a generic test's config before it records it
    description = arguments.pop("description", "")
    if not (name := arguments.pop("name", None)):
        name, alias = _generate_names(subject, namespace, macro, arguments)
        if alias != name:
            unrendered_config.setdefault("alias", config.setdefault("alias", alias))
    config["tags"] = tags + to_list(config.get("tags"))
    subject_call = _get_subject_call(subject)
    arguments["model"] = f"{{{{ get_where_subquery({_format_call(*subject_call)}) }}}}"
    metadata = {"name": macro, "kwargs": arguments, "namespace": namespace or None}
    suffix = _compute_md5(f"{name}{_stringify_values(metadata)!r}")[-10:]
    properties = {
        "test_metadata": metadata,
        "column_name": arguments.get("column_name"),
        "attached_node": None if subject.is_source else subject.unique_id,
        "subject": subject_call,
        "description": description,
    }
    callee = f"{namespace}.test_{macro}" if namespace else f"test_{macro}"
    code = f"{{{{ {callee}(**_dbt_generic_test_kwargs) }}}}"
    node = file.create_node(ResourceType.TEST, [str(name)], properties, config)
    unique_id = f"{node.unique_id}.{suffix}"
    return node._replace(unique_id=unique_id, code=code, unrendered_config=unrendered_config)


def _generate_names(subject: Node, namespace: str, macro: str, kwargs: JsonDict) -> tuple[str, str]:
    """Return the test's name, and an alias that is short enough to be a table name."""
    parts = [namespace] if namespace else []
    if subject.is_source:
        parts += ["source", macro, subject.properties["source_name"], subject.name]
    else:
        suffix = "" if subject.version is None else f"_v{subject.version}"
        parts += [macro, subject.name + suffix]
    argument_values = []
    for key in sorted(kwargs, key=str):
        value = [*kwargs[key].values()] if isinstance(kwargs[key], dict) else kwargs[key]
        argument_values += value if isinstance(value, list) else [value]
    prefix = "_".join(parts)
    suffix = "__".join(_NON_WORD_CHARACTERS.sub("_", str(value)) for value in argument_values)
    name = f"{prefix}_{suffix}"
    return name, name if len(name) <= MAX_ALIAS_LENGTH else f"{prefix[:30]}_{_compute_md5(name)}"


def _get_subject_call(subject: Node) -> tuple[str, tuple[str, ...], dict[str, str]]:
    """Return the function, args and kwargs of the call that yields a test's `model` argument."""
    if subject.is_source:
        return "source", (subject.properties["source_name"], subject.name), {}
    kwargs = {} if subject.version is None else {"version": str(subject.version)}
    return "ref", (subject.name,), kwargs


def _format_call(function: str, args: tuple[str, ...], kwargs: dict[str, str]) -> str:
    arguments = [f"'{arg}'" for arg in args] + [f"{key}='{arg}'" for key, arg in kwargs.items()]
    return f"{function}({', '.join(arguments)})"


def _stringify_values(value: object) -> object:
    if isinstance(value, dict):
        return {key: _stringify_values(value[key]) for key in sorted(value, key=str)}
    return [_stringify_values(item) for item in value] if isinstance(value, list) else str(value)


def _compute_md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
