"""Jinja's `var`, `env_var` and `config`, and the rendering of Jinja in YAML values."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any
lazy import uuid
lazy from datetime import UTC, datetime

from mkgen.cache.parse_cache import ParseCache
from mkgen.errors import MkgenError, find_line, suggest_name
from mkgen.model.node import JsonDict, PackagesByName
from mkgen.render.expression_templates import has_jinja
from mkgen.util.redaction import SECRET_PREFIX
lazy from mkgen.render.dbt_api.functions import create_functions
lazy from mkgen.render.jinja import Templates, convert_template_error

DBT_VERSION = "1.12.0"
MISSING: Any = object()
SETTINGS_CLOCK_KEY = "clock:settings"  # changes in every run, and invalidates the whole plan


def get_visible_vars(packages: PackagesByName, package: str, cli_vars: JsonDict) -> JsonDict:
    """Merge the vars of `package`, the root project and the command line. Later ones win."""
    merged_vars: JsonDict = {}
    for owner in (package, next(iter(packages))):
        global_vars = packages[owner].settings.get("vars") or {}
        scoped_vars = global_vars.get(package)
        merged_vars |= global_vars | (scoped_vars if isinstance(scoped_vars, dict) else {})
    return merged_vars | cli_vars


def copy_containers(value: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    """Copy lists and dicts recursively, because templates may mutate them. `convert` the rest."""
    if isinstance(value, dict):
        return {key: copy_containers(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [copy_containers(item, convert) for item in value]
    return convert(value) if convert else value


def read_env_variable(name: str, default: Any, allow_secrets: bool = False) -> Any:
    if name.startswith(SECRET_PREFIX) and not allow_secrets:
        message = f"the secret '{name}' may be used only in profiles.yml and packages.yml"
        hint = "SQL is written to files and logs; set database secrets in the profile"
        raise MkgenError(message, hint=hint)
    if name not in os.environ and default is MISSING:
        hint = f"set it, or pass a default: env_var('{name}', 'value')"
        raise MkgenError(f"the environment variable '{name}' is not set", hint=hint)
    return os.environ.get(name, default)


class Var:
    """Jinja's `var`. `on_read(name, value)` is called on each lookup, and returns the result."""

    def __init__(self, values: JsonDict, is_strict: bool, on_read: Callable[[str, Any], Any]):
        self._values, self._is_strict, self._on_read = values, is_strict, on_read

    def has_var(self, var_name: str) -> bool:
        self._on_read(var_name, None)
        return var_name in self._values

    def __call__(self, var_name: str, default: Any = MISSING) -> Any:
        value = self._on_read(var_name, self._values.get(var_name))
        if var_name in self._values:
            return value
        if default is MISSING and self._is_strict:
            hint = f"set it under `vars` in dbt_project.yml, or pass VARS='{{{var_name}: 1}}'"
            hint = suggest_name(var_name, map(str, self._values)) or hint
            raise MkgenError(f"the var '{var_name}' is not set", hint=hint)
        return None if default is MISSING else default


class Config:
    """Jinja's `config`. While parsing, `values` is None: it records calls; lookups are empty."""

    def __init__(self, values: JsonDict | None) -> None:
        self.calls: list[JsonDict] = []
        self._values = values

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        if len(args) > 1 or (args and (kwargs or not isinstance(args[0], dict))):
            raise MkgenError("config() requires either keyword arguments or one mapping")
        if self._values is None:
            self.calls.append(_to_plain_data(args[0] if args else kwargs))
        return ""

    def set(self, name: str, value: Any) -> str:
        return self({name: value})

    def get(self, name: str, default: Any = None, validator: Any = None) -> Any:
        if self._values is None:
            return ""
        # As in dbt, `default` applies to a missing key, not to a null value.
        value = self._values.get(name, default)
        if validator is not None and value is not None:
            validator(value)
        return copy_containers(value)

    def require(self, name: str, validator: Any = None) -> Any:
        if self._values is not None and name not in self._values:
            raise MkgenError(f"the config `{name}` is required")
        return self.get(name, validator=validator)

    def meta_get(self, name: str, default: Any = None, validator: Any = None) -> Any:
        return self._get_meta().get(name, default, validator)

    def meta_require(self, name: str, validator: Any = None) -> Any:
        return self._get_meta().require(name, validator)

    def persist_relation_docs(self) -> bool:
        return bool((self.get("persist_docs") or {}).get("relation"))

    def persist_column_docs(self) -> bool:
        return bool((self.get("persist_docs") or {}).get("columns"))

    def _get_meta(self) -> Config:
        return Config(None if self._values is None else self._values.get("meta", {}))


def _to_plain_data(value: Any) -> Any:
    """Convert `value` to serializable data: a relation to its name, and Undefined to None."""
    if type(value) is dict:
        return {str(key): _to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_plain_data(item) for item in value]
    if isinstance(value, int | float | None) or type(value).__module__ in ("datetime", "decimal"):
        return value
    return None if hasattr(type(value), "_undefined_message") else str(value)


class _ValueContext(JsonDict):
    """The Jinja variables of a YAML value. Reading one that differs by run calls `track_input`."""

    def __init__(self, variables: JsonDict, track_input: Callable[[str], object]) -> None:
        self._track_input = track_input
        self._per_run = {"run_started_at": datetime.now(UTC), "invocation_id": str(uuid.uuid4())}
        super().__init__(self._per_run | variables)

    def __getitem__(self, name: str) -> Any:
        if name in self._per_run:
            self._track_input(SETTINGS_CLOCK_KEY)
        return super().__getitem__(name)


class ValueRenderer:
    """Renders the strings in parsed YAML. Jinja is imported only if a string contains any."""

    def __init__(
        self,
        track_input: Callable[[str], object],
        variables: JsonDict,
        context: JsonDict | None = None,
        parse_cache: ParseCache | None = None,
        allow_secrets: bool = False,
    ) -> None:
        self._track_input, self._variables, self._extra_context = track_input, variables, context
        self._parse_cache, self._allow_secrets = parse_cache, allow_secrets

    def render_value(self, value: Any, path: str, raw_keys: frozenset[str] = frozenset()) -> Any:
        """Return a rendered copy of `value`. The values under `raw_keys` are not rendered."""
        if isinstance(value, dict):
            return {
                key: item if key in raw_keys else self.render_value(item, path, raw_keys)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.render_value(item, path, raw_keys) for item in value]
        if not isinstance(value, str) or not has_jinja(value):
            return value
        try:
            return self._templates.evaluate_source(value, self._context)
        except Exception as error:
            with open(path, encoding="utf-8-sig") as file:
                line = find_line(file.read(), value.strip().partition("\n")[0][:40])
            raise convert_template_error(error).attach_location(path, line) from None

    @cached_property
    def _templates(self) -> Templates:
        return Templates(self._parse_cache, lambda reason: self._track_input(SETTINGS_CLOCK_KEY))

    @cached_property
    def _context(self) -> JsonDict:
        def env_var(var: str, default: Any = MISSING) -> Any:
            self._track_input(f"env:{var}")
            return read_env_variable(var, default, self._allow_secrets)

        variables = {**self._templates.globals, **create_functions(warn=lambda message: None)}
        variables |= dict.fromkeys(("log", "print"), lambda msg, info=False: "")
        variables |= {"env_var": env_var, "dbt_version": DBT_VERSION}
        variables["var"] = Var(self._variables, is_strict=True, on_read=lambda name, value: value)
        return _ValueContext(variables | (self._extra_context or {}), self._track_input)
