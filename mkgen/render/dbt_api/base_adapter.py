"""Jinja's `adapter`: the methods that do not access the database."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from jinja2 import Undefined

from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict
from mkgen.render.dbt_api.relation import NAME_PARTS
from mkgen.render.dbt_api.tables import infer_column_type
from mkgen.render.manifest import Entry
from mkgen.render.state import RenderState, read_command_value
from mkgen.render.values import copy_containers
lazy from mkgen.model.external_files import parse_external_config

INCREMENTAL_STRATEGIES = ["append", "delete+insert", "merge", "microbatch"]
BEHAVIOR_FLAGS = """duckdb_float_as_double enable_truthy_nulls_equals_macro
    require_batched_execution_for_custom_microbatch_strategy"""
# The methods that mkgen does not provide, and the hint for each.
_EXTERNAL_HINT = "use the `external` materialization, or specify the COPY options"
_INTERNAL_HINT = "remove the call, or wrap a built-in materialization instead of copying it"
_EXTERNAL_METHODS = """external_csv_null_string external_csv_read_defaults external_csv_read_names
    external_read_location external_write_options store_relation"""
_INTERNAL_METHODS = """assert_valid_snapshot_target_given_strategy valid_snapshot_target
    build_catalog_relation get_catalog_integration get_partitions_metadata convert_datetimes_to_strs
    get_seed_file_path get_temp_relation_path existing_key_constraint_types foreign_key_dependents
    parse_index persist_starburst_docs run_sql_for_tests sync_row_columns"""
UNSUPPORTED_METHODS = dict.fromkeys(_EXTERNAL_METHODS.split(), _EXTERNAL_HINT)
UNSUPPORTED_METHODS |= dict.fromkeys(_INTERNAL_METHODS.split(), _INTERNAL_HINT)


def create_placeholder(name: str, hint: str) -> Undefined:
    """Return a value that raises when used. `is defined` is false, so templates can check."""
    create_error: Any = partial(MkgenError, hint=hint)
    return Undefined(f"mkgen does not support dbt's `{name}`", exc=create_error)


class BehaviorFlag:
    """Templates test a flag directly or through `no_warn`."""

    def __init__(self, value: object) -> None:
        self.no_warn = bool(value)

    def __bool__(self) -> bool:
        return self.no_warn


def _create_constant_method(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: copy_containers(value)


class BaseAdapter:
    catalog_supports_transactions = _create_constant_method(True)
    catalog_supports_native_partitioned_by = _create_constant_method(False)
    use_ducklake_table_workarounds = _create_constant_method(False)  # only for DuckDB before 1.5.3
    get_pseudocolumns_for_relation = _create_constant_method([])
    valid_incremental_strategies = _create_constant_method(INCREMENTAL_STRATEGIES)
    get_binding_char = _create_constant_method("?")
    # The session observes every statement, so templates need not update a cache.
    cache_added = cache_dropped = cache_renamed = _create_constant_method("")

    def __init__(self, context: RenderState) -> None:
        environment = context.environment
        self._context, self._can_execute = context, context.mode.execute
        self._settings, self._target = environment.project.settings, environment.target
        self._dialect = environment.engine.dialect
        self.Relation, self.Column = environment.relation_class, environment.column_class

    def __getattr__(self, name: str) -> Any:
        if name not in UNSUPPORTED_METHODS or not self._can_execute:
            raise AttributeError(name)
        return create_placeholder(f"adapter.{name}", UNSUPPORTED_METHODS[name])

    def type(self) -> str:
        return str(self._target["type"])

    def is_motherduck(self) -> bool:
        return str(self._target.get("path")).startswith(("md:", "motherduck:"))

    def disable_transactions(self) -> bool:
        return bool(self._target.get("disable_transactions"))

    @property
    def config(self) -> SimpleNamespace:
        environment, settings, target = self._context.environment, self._settings, self._target
        versions = {name: p.settings.get("version") for name, p in environment.packages.items()}
        packages = {n: SimpleNamespace(project_name=n, version=v) for n, v in versions.items()}
        return SimpleNamespace(
            **vars(packages[environment.project.name]),
            credentials=SimpleNamespace(**target),
            quoting=copy_containers(settings.get("quoting") or {}),
            flags=copy_containers(environment.project.flags),
            dependencies=packages,
            target_name=target["name"],
            profile_name=target["profile_name"],
            threads=target["threads"],
            target_path=settings.get("target-path") or "target",
            vars=Entry(copy_containers(settings.get("vars") or {})),
            cli_vars=copy_containers(environment.cli_vars),
            args=get_invocation_args(self._context),
        )

    @property
    def behavior(self) -> dict[str, BehaviorFlag]:
        flags = self._context.environment.project.flags
        return {name: BehaviorFlag(flags.get(name)) for name in BEHAVIOR_FLAGS.split()}

    def dispatch(
        self, macro_name: str, macro_namespace: str | None = None, packages: Any = None
    ) -> Callable[..., Any]:
        if packages is not None or not isinstance(macro_namespace, str | None):
            hint = "pass macro_namespace, and set the order under `dispatch` in dbt_project.yml"
            raise MkgenError(f"adapter.dispatch('{macro_name}') requires one package", hint=hint)
        return self._context.dispatch_macro(macro_name, macro_namespace)

    def get_incremental_strategy_macro(self, model_context: Any, strategy: str | None) -> Any:
        name = (strategy or "default").replace("+", "_")
        return partial(self._context.call_macro, f"get_incremental_{name}_sql")

    def batch_id_for_model(self, model: JsonDict) -> str:
        start = (model.get("batch") or {}).get("event_time_start") or ""
        return re.sub("[-:+]", "", str(start)).replace(" ", "_")

    def get_hard_deletes_behavior(self, config: Any) -> str:
        legacy_behavior = "invalidate" if config.get("invalidate_hard_deletes") else "ignore"
        return str(config.get("hard_deletes") or legacy_behavior)

    def warn_once(self, msg: str) -> str:
        self._context.log_warning(msg)
        return ""

    def quote(self, identifier: object) -> str:
        return self._dialect.quote_identifier(str(identifier))

    def quote_as_configured(self, identifier: str, quote_key: str) -> str:
        quoting = self._settings.get("quoting") or {}
        is_quoted = quote_key in NAME_PARTS and quoting.get(quote_key) is not False
        return self.quote(identifier) if is_quoted else identifier

    def quote_seed_column(self, column: str, quote_config: bool | None = None) -> str:
        if not isinstance(quote_config, bool | None):
            raise MkgenError(f"quote_columns must be true or false, got {quote_config!r}")
        return column if quote_config is False else self.quote(column)

    def escape_sql_string(self, value: object) -> str:
        return self._dialect.quote_string(str(value))[1:-1]

    def unique_suffix(self) -> str:
        """For names of indexes and temporary tables. A timestamp would make the node volatile."""
        return os.urandom(6).hex()

    def render_raw_columns_constraints(self, raw_columns: Mapping[str, JsonDict]) -> list[str]:
        definitions = []
        for column in raw_columns.values():
            name = self.quote(column["name"]) if column.get("quote") else column["name"]
            constraints = map(self._format_constraint, column.get("constraints", ()))
            definitions.append(" ".join([name, column["data_type"], *constraints]).strip())
        return definitions

    def render_raw_model_constraints(self, raw_constraints: Sequence[JsonDict]) -> list[str]:
        return [
            f"constraint {constraint['name']} {sql}" if constraint.get("name") else sql
            for constraint in raw_constraints
            if (sql := self._format_constraint(constraint, constraint.get("columns")))
        ]

    def _format_constraint(self, *arguments: Any) -> str:
        return str(self._context.call_macro("constraint_sql", *arguments)).strip()

    def convert_type(self, agate_table: Any, col_idx: int) -> str:
        cell_type = infer_column_type(agate_table, col_idx)
        return str(self._context.call_macro("type_of_cells", cell_type))

    def verify_database(self, database: str) -> str:
        expected = str(self._target.get("database"))
        if database.strip('"').lower() != expected.lower():
            raise MkgenError(f"database must be {expected}, the connection's, got {database}")
        return ""

    def external_root(self) -> str:
        return str(self._target.get("external_root") or ".")

    def external_reader(self, config: Any, location: str, render: Any) -> str:
        return parse_external_config(config, location, render).format_read_sql()

    def standardize_grants_dict(self, grants_table: Any) -> dict[str, list[str]]:
        grants: dict[str, list[str]] = {}
        for row in grants_table:
            grants.setdefault(row["privilege_type"], []).append(row["grantee"])
        return grants


def get_invocation_args(context: RenderState) -> JsonDict:
    request = context.environment.request
    arguments = {
        "which": request.command,
        **{name: list(getattr(request, name)) for name in ("select", "exclude")},
        **{name: getattr(request, name) for name in ("selector", "full_refresh", "empty")},
        "vars": copy_containers(context.environment.cli_vars),
        "target": request.options.target,
        "project_dir": os.getcwd(),
        "invocation_command": f"mkgen {request.command}",
    }
    return read_command_value(context, "the command line", arguments)
