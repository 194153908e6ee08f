"""Finds a project's overrides of built-in macros, and reports those that mkgen does not call."""

from collections.abc import Iterator

from mkgen.errors import MkgenError
from mkgen.model.configs import is_flag_enabled
from mkgen.model.node import Macro, Node, Package
from mkgen.model.plan import Plan

# dbt materializes with these macros, and mkgen in Python. An override would change the stored data.
UNCALLED_MACROS = {
    "seed": "run_hooks create_csv_table reset_csv_table load_csv_rows get_csv_sql"
    " get_seed_column_quoted_csv seed_column_type",
    "snapshot": "run_hooks build_snapshot_table build_snapshot_staging_table"
    " snapshot_staging_table snapshot_merge_sql create_columns post_snapshot strategy_dispatch"
    " snapshot_timestamp_strategy snapshot_check_strategy snapshot_check_all_get_existing_columns"
    " get_dbt_valid_to_current get_snapshot_table_column_names unique_key_fields"
    " unique_key_join_on unique_key_is_null unique_key_is_not_null"
    " snapshot_check_column_exists create_table_options",
    "view": "run_hooks",
    "table": "run_hooks create_table_options",
    "incremental": "run_hooks create_table_options should_full_refresh"
    " get_merge_unique_key_match expand_incremental_target_column_types",
    "external": "run_hooks external_location render_write_options write_to_file store_relation"
    " external_read_format external_read_function external_sentinel_filter",
    "python": "py_write_table py_script_postfix resolve_model_name"
    " build_ref_function build_source_function build_config_dict",
    "unit_test": "materialization_unit_default get_unit_test_sql get_fixture_sql"
    " get_expected_sql format_row get_columns_for_unit_tests validate_fixture_rows",
}
# These affect only how dbt performs its work, so ignoring an override changes no table.
IGNORED_MACROS = "get_batch_size get_binding_char get_catalog get_catalog_relations"
IGNORED_MACROS += " list_relations_without_caching make_intermediate_relation make_backup_relation"
PACKAGE_OVERRIDE_FLAG = "require_explicit_package_overrides_for_builtin_materializations"


def find_override(plan: Plan, name: str) -> Macro | None:
    variants = (f"{plan.target['type']}__{name}", f"default__{name}")
    packages = [package for package in get_search_order(plan.project, "dbt") if package != "dbt"]
    candidate_ids = [f"macro.{plan.project.name}.{name}"]
    candidate_ids += [f"macro.{package}.{variant}" for package in packages for variant in variants]
    return next((plan.macros[i] for i in candidate_ids if i in plan.macros), None)


def get_search_order(project: Package, namespace: str) -> list[str]:
    """Return the packages that `adapter.dispatch` searches for a macro of `namespace`."""
    for rule in project.settings.get("dispatch") or ():
        if rule.get("macro_namespace") == namespace:
            return list(rule.get("search_order") or ())
    return [project.name, namespace]


def find_custom_materialization(plan: Plan, name: str, is_built_in: bool) -> Macro | None:
    """As in dbt, a package can override a built-in materialization only if a flag allows it."""
    is_root_only = is_built_in and is_flag_enabled(plan.project, PACKAGE_OVERRIDE_FLAG)
    for package in [plan.project.name] if is_root_only else plan.packages:
        for adapter in (plan.target["type"], "default"):
            if macro := plan.macros.get(f"macro.{package}.materialization_{name}_{adapter}"):
                return macro
    return None


def reject_uncalled_overrides(plan: Plan, node: Node, materialization: str) -> None:
    names = (UNCALLED_MACROS.get(key, "") for key in (materialization, node.language))
    for name in " ".join(names).split():
        if macro := find_override(plan, name):
            message = f"this overrides dbt's `{name}`, which mkgen does not call to build"
            hint = "remove the override, or move its logic into a hook or a materialization"
            raise MkgenError(f"{message} {node.label}", path=macro.path, line=macro.line, hint=hint)


def iter_ignored_override_warnings(plan: Plan) -> Iterator[str]:
    for name in IGNORED_MACROS.split():
        if macro := find_override(plan, name):
            yield f"{macro.path}:{macro.line}: mkgen itself does not call `{name}`"
