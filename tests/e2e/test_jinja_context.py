"""Each name of dbt's Jinja context has dbt's value, or is an error that names it."""

import pytest

EXPECTED_VALUES = {
    "dbt_version": "1.12.0",
    "is_core_v2()": "False",
    "sql_now": "now()",
    "env.name": "dev",
    "column('a', 'int').quoted": '"a"',
    "defer_relation is none": "True",
    "flags.WARN_ERROR": "True",
    "flags.INDIRECT_SELECTION": "cautious",
    "this.is_function": "False",
    "adapter.catalog_supports_foreign_keys(this.database)": "True",
    "adapter.catalog_supports_rename(this)": "True",
    "adapter.uses_remote_temp_schema(this)": "False",
    "adapter.batch_id_for_model(model)": "",
    "adapter.parse_index is defined": "False",
    "format_columns([column('A', 'int')])[0].formatted": "a int",
    "normalize_incremental_predicates('a > 1') | length": "1",
}


def test_names_have_the_values_of_dbt(shop):
    shop.write_model(
        "names", "select " + ", ".join(f"'{{{{ {name} }}}}'" for name in EXPECTED_VALUES)
    )

    shop.run_command("mkgen build --warn-error --indirect-selection cautious")

    assert (
        dict(zip(EXPECTED_VALUES, shop.query_rows("from names")[0], strict=True)) == EXPECTED_VALUES
    )


@pytest.mark.parametrize("name", ["load_agate_table", "adapter.external_write_options"])
def test_an_unsupported_name_fails_only_its_model(shop, name):
    shop.write_model("plain", "select 1 as id")
    shop.write_model("broken", f"select 1,\n{{{{ {name}('x') }}}}")

    run = shop.run_command("mkgen build", ok=False)

    assert f"models/broken.sql:2: mkgen does not support dbt's `{name}`" in run.output
    assert shop.query_rows("from plain") == [(1,)]


def test_resource_type_is_a_plain_string(shop):
    shop.write_model("m", "select '{{ toyaml([model.resource_type]) | trim }}' as text")
    shop.run_command("mkgen build")
    assert shop.query_rows("from m") == [("- model",)]
