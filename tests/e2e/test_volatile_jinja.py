"""Jinja whose result is not determined by the project is rendered again in every run."""

import pytest
from support.project import PROJECT

from mkgen.render.dbt_api.functions import create_functions
from mkgen.render.jinja import Templates

RANDOM_NUMBER = "".join(["{{ range(10000, 100000) | random }}"] * 3)


def render_source(source):
    reasons = []
    templates = Templates(None, reasons.append)
    context = {**templates.globals, **create_functions(warn=print)}
    return templates.render_source(source, context), reasons


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("[1, 2] | random", "uses the filter `random`"),
        ("[[1, 2]] | map('random') | list", "uses the filter `random`"),
        ("lipsum(1)", "calls lipsum()"),
        ("modules.datetime.datetime.min.now()", "reads the clock"),
        ("(modules.datetime.date | attr('today'))()", "reads the clock"),
        ("modules.datetime.date['today']()", "reads the clock"),
        ("fromyaml('2024-01-01').today()", "reads the clock"),
        ("try_or_compiler_error('', modules.datetime.datetime.now)", "reads the clock"),
        ("modules.datetime.date.fromtimestamp(0)", "reads the machine's time zone"),
        ("modules.datetime.datetime(2024, 1, 1).timestamp()", "reads the machine's time zone"),
        ("fromyaml('2024-01-01T00:00:00Z').astimezone()", "reads the machine's time zone"),
        ("[1] | map('string')", "prints the address of an object"),
    ],
)
def test_a_volatile_expression_is_reported(expression, reason):
    assert render_source(f"{{{{ {expression} }}}}")[1] == [reason]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("(dict.fromkeys('fedcba').keys() - ['c']) | join", "abdef"),
        ("set('fed').union('cba') | join", "abcdef"),
        ("(set('fedcba') - set('c')) | join", "abdef"),
        ("set('fedcba').pop()", "a"),
        ("fromyaml('!!set {f, e, d, c, b, a}') | join", "abcdef"),
        ("modules.pytz.all_timezones_set | first", "Africa/Abidjan"),
        ("modules.datetime.datetime.fromtimestamp(0, modules.pytz.utc).timestamp()", "0.0"),
        ("{'now': 5}.now - 2", "3"),
    ],
)
def test_a_deterministic_expression_is_not_reported(expression, expected):
    assert render_source(f"{{{{ {expression} }}}}") == (expected, [])


@pytest.mark.parametrize(
    "files",
    [
        {"models/drawn.sql": f"select {RANDOM_NUMBER} as n"},
        {
            "models/inlined.sql": f"{{{{ config(materialized='ephemeral') }}}}"
            f" select {RANDOM_NUMBER} as n",
            "models/drawn.sql": "from {{ ref('inlined') }}",
        },
        {
            "models/drawn.sql": f"{{% set n %}}{RANDOM_NUMBER}{{% endset %}}"
            "{{ config(n=n) }} select '{{ config.get('n') }}' as n"
        },
        {
            "dbt_project.yml": f"{PROJECT}    +n: '{RANDOM_NUMBER}'\n",
            "models/drawn.sql": "select '{{ config.get('n') }}' as n",
        },
        {
            "dbt_project.yml": PROJECT + "    +n: '{{ run_started_at }}'\n",
            "models/drawn.sql": "select '{{ config.get('n') }}' as n",
        },
        {
            "dbt_project.yml": f"{PROJECT}vars: {{n: '{RANDOM_NUMBER}'}}\n",
            "models/drawn.sql": "select {{ var('n') }} as n",
        },
        {
            "models/schema.yml": f"models: [{{name: drawn, config: {{n: '{RANDOM_NUMBER}'}}}}]",
            "models/drawn.sql": "select '{{ config.get('n') }}' as n",
        },
    ],
    ids=["model", "ephemeral", "config", "project file", "start time", "var", "properties"],
)
def test_each_make_stores_a_new_value(shop, files):
    shop.write_files(files)
    values = set()
    for _ in range(3):
        shop.run_make()
        values.update(shop.query_rows("from drawn"))

    assert len(values) == 3


def test_a_data_test_with_a_random_argument_runs_in_each_make(shop):
    shop.write_model("numbers", "select 1::bigint as n")
    check = f"{{accepted_values: {{arguments: {{values: [1, '{RANDOM_NUMBER}']}}}}}}"
    schema = f"models: [{{name: numbers, columns: [{{name: n, data_tests: [{check}]}}]}}]"
    shop.write_files({"models/schema.yml": schema})

    assert [len(shop.run_make().tested_nodes) for _ in range(3)] == [1, 1, 1]


def test_the_full_refresh_flag_applies_to_one_run(shop):
    shop.write_model("inlined", "select {{ flags.FULL_REFRESH }} as a", materialized="ephemeral")
    shop.write_model("flagged", "select a, {{ flags.FULL_REFRESH }} as b from {{ ref('inlined') }}")

    shop.run_command("mkgen build --full-refresh")
    assert shop.query_rows("from flagged") == [(True, True)]
    shop.run_make()
    assert shop.query_rows("from flagged") == [(False, False)]
    assert shop.run_make().built_nodes == set()


def test_a_metadata_variable_that_is_added_later_reaches_the_model(shop):
    shop.write_model("labeled", "select '{{ dbt_metadata_envs.get('JOB', 'none') }}' as job")
    shop.run_make()

    shop.run_make(env={"DBT_ENV_CUSTOM_ENV_JOB": "nightly"})

    assert shop.query_rows("from labeled") == [("nightly",)]


@pytest.mark.parametrize("location", ["'raw/a.csv'", "'raw/*.csv'", "source('raw', 'a')"])
def test_location_exists_is_reevaluated_when_the_file_changes(shop, location):
    table = "{name: a, config: {external_location: raw/a.csv}}"
    shop.write_files({"models/sources.yml": f"sources: [{{name: raw, tables: [{table}]}}]"})
    shop.write_model(
        "file_check", f"select {{{{ adapter.location_exists({location}) }}}} as present"
    )

    shop.run_make()
    assert shop.query_rows("from file_check") == [(False,)]
    shop.write_files({"raw/a.csv": "id\n1\n"})
    shop.run_make()
    assert shop.query_rows("from file_check") == [(True,)]
    assert shop.run_make().built_nodes == set()
    shop.write_files({"raw/a.csv": None})
    shop.run_make()
    assert shop.query_rows("from file_check") == [(False,)]
