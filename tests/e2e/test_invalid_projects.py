"""An invalid project file produces an error with the path, the line and a fix."""

import pytest

MODEL = {"models/orders.sql": "select 1 as id"}
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 9)
)
CASES = {
    "columns that are not a list": (
        {"models/s.yml": "models:\n  - name: orders\n    columns: id\n"},
        "models/s.yml:3: `columns` must be a list, got 'id'\n    columns: id",
    ),
    "a column without a name": (
        {"models/s.yml": "models:\n- name: orders\n  columns:\n  - name: a\n  - x: b\n"},
        "models/s.yml:5: each entry of `columns` requires `name`\n    - x: b",
    ),
    "a unit test without `expect`": (
        {"models/s.yml": "version: 2\nunit_tests:\n  - name: u\n    model: orders\n"},
        "models/s.yml:3: each entry of `unit_tests` requires `expect`\n    - name: u",
    ),
    "a dispatch rule without an order": (
        {"dbt_project.yml": "name: shop\ndispatch:\n  - macro_namespace: dbt\n"},
        "dbt_project.yml:3: each entry of `dispatch` requires `search_order`\n"
        "    - macro_namespace: dbt",
    ),
    "an invalid config in the project file": (
        {"dbt_project.yml": "name: shop\nmodels:\n  shop:\n    +enabled: perhaps\n"},
        "dbt_project.yml:4: the config `enabled` must be true or false, got 'perhaps'\n"
        "    +enabled: perhaps",
    ),
    "an invalid config in a model": (
        {"models/orders.sql": "\n\n{{ config(schema=['a']) }}\nselect 1"},
        "models/orders.sql:2: the config `schema` must be a string, got ['a']\n"
        "    {{ config(schema=['a']) }}",
    ),
    "invalid Jinja in a hook": (
        {"dbt_project.yml": "name: shop\nmodels:\n  +post-hook: '{% if %}'\n"},
        "dbt_project.yml:3: invalid Jinja: Expected an expression, got 'end of statement block'\n"
        "    +post-hook: '{% if %}'",
    ),
    "as_bool on a non-boolean string": (
        {"dbt_project.yml": "name: shop\nmodels:\n  +enabled: \"{{ 'maybe' | as_bool }}\"\n"},
        "dbt_project.yml:3: as_bool cannot convert 'maybe'\n"
        "    +enabled: \"{{ 'maybe' | as_bool }}\"\nhint: the value must be True or False",
    ),
    "tabs in YAML": (
        {"models/s.yml": b"models:\n\t- name: orders\n"},
        "models/s.yml:2: invalid YAML: found character that cannot start any token\n"
        "    - name: orders\nhint: indent with spaces, not tabs",
    ),
    "exponential alias expansion": (
        {"models/s.yml": ALIAS_BOMB},
        "models/s.yml:6: alias expansion exceeds the limit of 1,000,000 values\n"
        f"    {ALIAS_BOMB.splitlines()[5]}\nhint: flatten this part of the file",
    ),
    "infinite macro recursion": (
        {
            "macros/deep.sql": "{% macro deep() %}\n{{ deep() }}\n{% endmacro %}",
            "models/orders.sql": "select {{ deep() }}",
        },
        "macros/deep.sql:2: macro calls are nested past the limit of 200, in 'deep'"
        " (called from models/orders.sql:1)\n"
        "    {{ deep() }}\nhint: add a base case to the recursion",
    ),
    "a self-referential var": (
        {
            "dbt_project.yml": "name: shop\nvars:\n  a: \"{{ var('a') }}\"\n",
            "models/orders.sql": "select {{ var('a') }}",
        },
        "models/orders.sql:1: the Jinja is nested too deeply, or refers to itself\n"
        "    select {{ var('a') }}",
    ),
}


@pytest.mark.parametrize(("files", "message"), CASES.values(), ids=CASES)
def test_error_message_matches_exactly(shop, files, message):
    shop.write_files(MODEL | files)

    assert shop.run_command("mkgen > Makefile", ok=False).output == f"mkgen: {message}\n"


def test_invalid_profile_error_omits_the_password(shop):
    shop.write_files(MODEL | {"profiles.yml": "- password: hunter2\n"})

    output = shop.run_command("mkgen > Makefile", ok=False).output

    assert "profiles.yml:1" in output
    assert "hunter2" not in output
