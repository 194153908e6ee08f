"""The project files, flags and configs that dbt 1.12 added."""

import pytest
from support.project import PROJECT

VERSIONS = {"models/d_v1.sql": "select 1 as id", "models/d_v2.sql": "select 2 as id"}
PACKAGE = {"packages.yml": "packages: [{local: tools}]", "tools/dbt_project.yml": "name: tools"}


def write_settings(shop, settings):
    shop.write_files({"dbt_project.yml": PROJECT + settings})


def write_versions(shop, config, latest=2):
    entry = (
        f"{{name: d, latest_version: {latest}, config: {config}, versions: [{{v: 1}}, {{v: 2}}]}}"
    )
    shop.write_files(VERSIONS | {"models/d.yml": f"models:\n  - {entry}"})


def list_relations(shop):
    sql = "select table_name from information_schema.tables where table_schema = 'main'"
    return {name for (name,) in shop.query_rows(sql)}


def test_vars_file_applies_to_models_and_the_project_file(shop):
    write_settings(shop, """    +alias: "{{ var('name') }}"\n""")
    shop.write_model("m", "select {{ var('rate', 1) }}")
    for rate in (5, 6):
        shop.write_files({"vars.yml": f"vars: {{name: rates, shop: {{rate: {rate}}}}}"})
        shop.run_make()
        assert shop.query_rows("from rates") == [(rate,)]
    shop.run_command("mkgen build --vars '{name: other, rate: 7}'")
    assert shop.query_rows("from other") == [(7,)]


def test_vars_in_both_files_are_an_error(shop):
    write_settings(shop, "vars: {a: 1}")
    shop.write_files({"vars.yml": "vars: {b: 1}"})
    assert "dbt_project.yml:6: `vars` is defined in both" in shop.run_make(ok=False).output


def test_vars_are_not_visible_in_a_package_project_file(shop):
    settings = """name: tools\nmodels: {+alias: "{{ var('name', 'plain') }}"}"""
    shop.write_files(
        PACKAGE | {"tools/dbt_project.yml": settings, "tools/models/m.sql": "select 1"}
    )
    shop.run_command("mkgen build --vars '{name: other}'")
    assert list_relations(shop) == {"plain"}


def test_jinja_extensions_apply_to_every_kind_of_file(shop):
    shop.write_files(
        {
            "models/a.sql.jinja": "select {{ one() }} as id",
            "models/a.yml": """models: [{name: a, description: "{{ doc('a') }}"}]""",
            "models/a.md.j2": "{% docs a %}Text.{% enddocs %}",
            "macros/one.sql.jinja2": "{% macro one() %}1{% endmacro %}",
            "tests/empty.sql.j2": "from {{ ref('a') }} where false",
        }
    )
    write_settings(shop, "flags: {allow_jinja_file_extensions: true}")
    result = shop.run_make()
    assert (result.built_nodes, result.tested_nodes) == ({"a"}, {"empty"})
    shop.write_files({"models/a.sql.jinja": "select 2 as id"})
    shop.run_make()
    assert shop.query_rows("from a") == [(2,)]


def test_pointer_follows_the_latest_version(shop):
    for latest in (2, 1):
        write_versions(shop, "{latest_version_pointer: {enabled: true}}", latest)
        shop.run_command("mkgen run -s d,version:latest")
        assert shop.query_rows("from d") == [(latest,)]
    shop.write_files({"models/d_v1.sql": "select 1 as id, 3 as added"})
    shop.run_make("d")
    assert shop.query_rows("from d") == [(1, 3)]
    assert shop.run_make().built_nodes == set()
    assert shop.run_command("mkgen ls --output name -s d+").output.split() == ["d.v1", "d.v2"]


def test_pointer_is_not_built_with_an_old_version(shop):
    write_versions(shop, "{latest_version_pointer: true}")
    shop.run_command("mkgen run -s d.v1+")
    assert list_relations(shop) == {"d_v1"}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("{}", {"d"}),
        ("{latest_version_pointer: false}", set()),
        ("{latest_version_pointer: {alias: current}}", {"current"}),
    ],
)
def test_pointer_config_overrides_the_flag(shop, config, expected):
    write_settings(shop, "flags: {latest_version_pointer_enabled_by_default: true}")
    write_versions(shop, config)
    shop.run_make()
    assert list_relations(shop) - {"d_v1", "d_v2"} == expected


def test_pointer_uses_the_alias_macro_and_runs_no_hook(shop):
    write_settings(shop, "    +latest_version_pointer: {enabled: true}\n")
    hook = "create table hooked_{{ this.identifier }} (id int)"
    write_versions(shop, f"{{latest_version_pointer: {{alias: x}}, post_hook: '{hook}'}}")
    macro = "generate_latest_version_pointer_alias(alias, node) %}{{ node.name }}_{{ alias }}"
    shop.write_files({"macros/names.sql": "{% macro " + macro + "{% endmacro %}"})
    shop.run_make()
    assert list_relations(shop) == {"d_v1", "d_v2", "d_x", "hooked_d_v1", "hooked_d_v2"}


def test_pointer_never_replaces_another_node(shop):
    write_versions(shop, "{latest_version_pointer: {enabled: true, alias: Orders}}")
    shop.write_model("orders", "select 1")
    output = shop.run_make(ok=False).output
    assert "models/d.yml:2: the latest version pointer of 'd' would replace" in output


def test_disabled_pointer_view_remains_until_prune(shop):
    write_versions(shop, "{latest_version_pointer: true}")
    shop.run_make()
    write_versions(shop, "{}")
    shop.run_make()
    assert "d" in list_relations(shop)
    assert "main.d" in shop.run_command("mkgen prune").output


@pytest.mark.parametrize(
    "config", [{"on_error": "skip"}, {"latest_version_pointer": {"enable": True}}]
)
def test_invalid_config_value_is_an_error(shop, config):
    shop.write_model("m", "select 1", **config)
    assert (
        f"models/m.sql:1: the config `{next(iter(config))}` must be"
        in shop.run_make(ok=False).output
    )


def test_user_settings_supply_flags_that_the_project_omits(shop):
    shop.write_model("m", "select 1")
    environment = {"HOME": str(shop.root / "home")}
    shop.run_command("mkgen ls -s absent", env=environment)
    shop.write_files({"home/.dbt/user_settings.yml": "flags: {warn_error: true}"})
    shop.run_command("mkgen ls -s absent", ok=False, env=environment)
    write_settings(shop, "flags: {warn_error: false}")
    shop.run_command("mkgen ls -s absent", env=environment)


def test_selector_method_combines_with_other_criteria(shop):
    shop.write_model("a", "select 1 as id")
    shop.write_model("b", "from {{ ref('a') }}")
    shop.write_files(
        {
            "models/a.yml": "models: [{name: a, columns: [{name: id, tests: [unique, not_null]}]}]",
            "selectors.yml": """
                selectors:
                  - {name: core_a, definition: {union: [a, {exclude: ['test_name:unique']}]}}
                  - {name: core_b, definition: b}
                  - {name: loop, definition: 'selector:loop'}
            """,
        }
    )

    def list_names(criteria):
        return shop.run_command(f"mkgen ls --output name -s '{criteria}'").output.split()

    assert list_names("selector:core_a") == ["a", "not_null_a_id"]
    assert list_names("selector:core_*,file:b.sql") == ["b"]
    assert list_names("+selector:core_b") == ["a", "b"]
    assert "refers to itself" in shop.run_command("mkgen ls -s selector:loop", ok=False).output
    assert "no selector named 'x'" in shop.run_command("mkgen ls -s selector:x", ok=False).output


@pytest.mark.parametrize(("flag", "expected"), [("false", "project"), ("true", "package")])
def test_flag_sets_the_ref_search_order_in_a_package(shop, flag, expected):
    write_settings(shop, f"flags: {{require_ref_searches_node_package_before_root: {flag}}}")
    shop.write_model("base", "select 'project'")
    shop.write_files(PACKAGE | {"tools/models/reader.sql": "from {{ ref('base') }}"})
    shop.write_files(
        {"tools/models/base.sql": "{{ config(alias='package_base') }} select 'package'"}
    )
    shop.run_make()
    assert shop.query_rows("from reader") == [(expected,)]


def test_disabling_the_models_of_a_package_disables_its_hooks(shop):
    settings = "name: tools\non-run-end: ['create table hooked (id int)']"
    shop.write_files(PACKAGE | {"tools/dbt_project.yml": settings})
    write_settings(shop, "  tools: {+enabled: false}\n")
    shop.write_model("m", "select 1")
    shop.run_make()
    assert list_relations(shop) == {"m"}


def test_analyses_section_requires_its_flag(shop):
    shop.write_files({"analyses/old/a.sql": "select 1"})
    section, command = (
        "analyses: {shop: {old: {+enabled: false}}}\n",
        "mkgen ls --resource-type all",
    )
    write_settings(shop, section)
    output = shop.run_command(command).output
    assert "shop.analysis.old.a" in output and "require_corrected_analysis_fqns" in output
    write_settings(shop, section + "flags: {require_corrected_analysis_fqns: true}")
    assert "old" not in shop.run_command(command).output


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"catalogs.yml": "catalogs: []", "models/m.sql": "{{ config(catalog_name='x') }}"},
            "models/m.sql:1: `catalog_name` with catalogs.yml is not supported",
        ),
        (
            PACKAGE | {"dependencies.yml": "packages: [{local: other}]"},
            "dependencies.yml:1: `packages` is also defined in packages.yml",
        ),
    ],
)
def test_unsupported_file_is_an_error(shop, files, expected):
    shop.write_files(files)
    assert expected in shop.run_command("mkgen parse", ok=False).output
