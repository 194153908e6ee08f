"""dbt's commands accept the same arguments when `dbt` is replaced by `mkgen`."""

import json

import pytest

SCHEMA_WITH_TEST = """
    models:
      - name: orders
        columns:
          - name: id
            data_tests: [{unique: {config: {severity: SEVERITY}}}]
"""
APPEND_SQL = "select 1 as id {% if is_incremental() %} from {{ this }} {% endif %}"


@pytest.fixture
def project(shop):
    shop.write_files({"seeds/raw.csv": "id\n1\n2\n"})
    shop.write_files({"models/orders.yml": SCHEMA_WITH_TEST.replace("SEVERITY", "error")})
    shop.write_model("orders", "select * from {{ ref('raw') }}", tags=["daily"])
    shop.write_model("totals", "select count(*) as n from {{ ref('orders') }}")
    return shop


def get_output_lines(run):
    return run.output.splitlines()


def test_each_command_runs_only_its_resource_types(project):
    assert project.run_command("mkgen seed").built_nodes == {"raw"}
    run = project.run_command(
        "mkgen --no-use-colors --no-partial-parse --log-level warn run --threads 2"
    )
    assert (run.built_nodes, run.tested_nodes) == ({"orders", "totals"}, set())
    assert project.run_command("mkgen test --no-version-check").tested_nodes == {"unique_orders_id"}
    assert project.run_command("mkgen build").statuses == {}


def test_resource_type_options_filter_a_build(project):
    assert project.run_command("mkgen build --resource-type seed").built_nodes == {"raw"}
    run = project.run_command("mkgen build", env={"DBT_EXCLUDE_RESOURCE_TYPES": "test unit_test"})
    assert (run.built_nodes, run.tested_nodes) == ({"orders", "totals"}, set())


def test_option_value_may_equal_a_command_name(project):
    project.write_files({"profiles.yml": "shop: {outputs: {test: {type: duckdb, path: t.duckdb}}}"})
    assert project.run_command("mkgen --target test seed").built_nodes == {"raw"}
    assert "mkgen-run" in project.run_command("mkgen --target test").output


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("mkgen biuld", "the closest name is 'build'"),
        ("mkgen run --selct x", "the closest name is '--select'"),
        ("mkgen --log-format json run", "--log-format json is not supported"),
        ("DBT_LOG_FORMAT=json mkgen run", "--log-format json is not supported"),
        ("mkgen run --sample '3 days'", "--sample is not supported"),
        ("mkgen run --threads -1", "must be a non-negative integer"),
        ("mkgen run --defer", "requires a manifest"),
        ("mkgen run --event-time-start 2024-01-01", "requires both"),
        ("mkgen run --event-time-start soon --event-time-end 2024-01-02", "is not a date"),
        (
            "mkgen run --event-time-start 2024-01-01T00:00Z --event-time-end 2024-01-03T00:00+02",
            "write it in UTC: '2024-01-02 22:00:00'",
        ),
        ("mkgen test --empty", "does not accept '--empty'"),
        ("mkgen build --resource-type modle", "the closest name is 'model'"),
        ("mkgen build --warn-error-options '[all]'", "must be a mapping"),
        ("DBT_FULL_REFRESH=maybe mkgen run", "true or false"),
        ("mkgen retry", "no run to retry"),
        ("mkgen clone", "--defer"),
    ],
)
def test_invalid_arguments_are_rejected_before_the_database_is_opened(
    project, command, expected_message
):
    run = project.run_command(command, ok=False)
    assert (run.exit_code, expected_message in run.output) == (2, True), run.output
    assert not (project.root / "shop.duckdb").exists()


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ("", 0),
        ("--warn-error", 1),
        ("--warn-error-options '{error: [LogTestResult]}'", 1),
        ("--warn-error-options '{include: all, exclude: [LogTestResult]}'", 0),
        ("-s nothing", 0),
        ("-s nothing --warn-error", 2),
        ("-s nothing --warn-error-options '{error: [NothingToDo]}'", 2),
        (
            "-s no raw --warn-error-options '{error: all, warn: [NoNodesForSelectionCriteria]}'",
            0,
        ),
    ],
)
def test_warn_error_options_match_dbt_event_names(project, arguments, exit_code):
    project.write_files(
        {
            "models/orders.yml": SCHEMA_WITH_TEST.replace("SEVERITY", "warn"),
            "seeds/raw.csv": "id\n1\n1\n",
        }
    )
    assert project.run_command(f"mkgen build {arguments}", ok=None).exit_code == exit_code


def test_options_override_project_flags(project):
    flags = (
        "flags: {warn_error_options: {silence: [NoNodesForSelectionCriteria]}, write_json: false}"
    )
    project.write_files({"dbt_project.yml": f"name: shop\nprofile: shop\n{flags}"})
    assert "matches no" not in project.run_command("mkgen seed -s raw nothing").output
    assert not list(project.root.glob("target/*.json"))
    assert project.run_command("mkgen seed --force --write-json").built_nodes == {"raw"}


def test_retry_runs_failed_and_skipped_nodes_with_the_same_arguments(project):
    project.write_model("orders", "select {{ var('n') }} as id from nowhere")
    project.write_model("apart", "select random() as n")
    assert project.run_command("mkgen build -t prod --vars '{n: 7}'", ok=False).exit_code == 1
    assert project.run_command("mkgen retry", ok=False).exit_code == 1
    project.write_model("orders", "select {{ var('n') }} as id")

    assert project.run_command("mkgen retry").built_nodes == {"orders", "totals"}
    assert project.query_rows("from orders", "prod.duckdb") == [(7,)]
    assert "nothing to retry" in project.run_command("mkgen retry").output


def test_retry_after_make_does_not_full_refresh_ancestors(shop):
    shop.write_model("log", APPEND_SQL, materialized="incremental")
    shop.write_model("last", "from {{ ref('log') }}")
    shop.run_make()
    shop.query_rows("insert into log values (5)", write=True)
    shop.write_model("log", f"{APPEND_SQL} where nowhere", materialized="incremental")
    shop.run_make("last FULL_REFRESH=1", ok=False)
    shop.write_model("log", APPEND_SQL, materialized="incremental")

    assert shop.run_command("mkgen retry").built_nodes == {"log", "last"}
    assert shop.query_rows("select count(*) from log where id = 5") == [(1,)]


def test_retry_after_failed_on_run_end_hook_runs_only_hooks(shop):
    shop.write_files({"dbt_project.yml": "name: shop\non-run-end: insert into audit values (1)"})
    shop.write_model("log", "select random() as n", materialized="incremental")
    shop.run_command("mkgen run", ok=False)
    shop.query_rows("create table audit (n int)", write=True)
    shop.run_command("mkgen retry && mkgen retry")
    assert shop.query_rows("select count(*) from log union all select count(*) from audit") == [
        (1,),
        (1,),
    ]


def test_retry_requires_vars_that_contained_a_secret(shop):
    shop.write_model("orders", "from nowhere")
    shop.run_command("mkgen run --vars '{api_token: hunter2}'", ok=False)
    assert "mkgen retry --vars" in shop.run_command("mkgen retry", ok=False).output
    shop.write_model("orders", "select length('{{ var('api_token') }}') as n")
    shop.run_command("mkgen retry --vars '{api_token: hunter2}'")
    assert shop.query_rows("from orders") == [(7,)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-s tag:daily+", ["shop.orders", "shop.totals", "shop.unique_orders_id"]),
        ("-m +totals --output name", ["orders", "totals"]),
        ("--resource-type seed --output path", ["seeds/raw.csv"]),
        ("--resource-type source analysis", ["shop.analysis.peek", "source:shop.app.users"]),
        (
            "-s totals --output json --output-keys 'name config.materialized' group",
            ['{"name": "totals", "config.materialized": "table", "group": null}'],
        ),
    ],
)
def test_ls_prints_the_selection_in_each_output_format(project, arguments, expected):
    project.write_files({"analyses/peek.sql": "select 1"})
    project.write_files({"models/app.yml": "sources: [{name: app, tables: [{name: users}]}]"})
    assert get_output_lines(project.run_command(f"mkgen list {arguments}")) == expected


def test_compile_writes_files_without_opening_the_database(project):
    project.write_model("inner", "select 1 as x", materialized="ephemeral")
    project.write_files({"analyses/peek.sql": "from {{ ref('inner') }}"})
    project.run_command("mkgen compile")
    compiled_directory = project.root / "target/compiled/shop"
    assert '"shop"."main"."raw"' in (compiled_directory / "models/orders.sql").read_text()
    assert "select 1 as x" in (compiled_directory / "analyses/peek.sql").read_text()
    assert (compiled_directory / "models/orders.yml/unique_orders_id.sql").exists()
    assert not (project.root / "shop.duckdb").exists()
    inline = project.run_command("""mkgen compile --inline "from {{ ref('raw') }}" """)
    assert get_output_lines(inline) == ['from "shop"."main"."raw"']


def test_compile_opens_the_database_for_introspective_jinja(shop):
    shop.write_model("log", APPEND_SQL, materialized="incremental")
    shop.run_command("mkgen run")
    assert (
        '"log"'
        in json.loads(shop.run_command("mkgen compile -s log --output json").output)["compiled"]
    )
    manifest = json.loads((shop.root / "target/manifest.json").read_text())
    assert '"log"' in manifest["nodes"]["model.shop.log"]["compiled_code"]
    assert get_output_lines(shop.run_command("mkgen compile -s log --full-refresh")) == [
        "select 1 as id"
    ]
    assert (
        "requires the database"
        in shop.run_command("mkgen compile --no-introspect", ok=False).output
    )


def test_build_detects_writes_of_an_operation(project):
    macro = """
        {% macro forget(id) %}
          {% do run_query('delete from ' ~ ref('orders') ~ ' where id = ' ~ id) %}
          {{ print('forgot ' ~ id) }}
        {% endmacro %}
    """
    project.write_files({"macros/forget.sql": macro})
    project.run_make()
    assert get_output_lines(
        project.run_command("mkgen -q run-operation forget --args '{id: 1}'")
    ) == ["forgot 1"]
    assert project.query_rows("from orders") == [(2,)]
    assert project.run_make().built_nodes == {"orders"}


def test_retry_repeats_a_failed_operation_with_its_arguments(shop):
    macro = (
        "{% macro fill(n) %}{% do run_query('insert into t values (' ~ n ~ ')') %}{% endmacro %}"
    )
    shop.write_files({"macros/fill.sql": macro})
    assert "closest name is 'fill'" in shop.run_command("mkgen run-operation fil", ok=False).output
    failed_run = shop.run_command("mkgen run-operation fill --args '{n: 3}'", ok=False)
    assert (failed_run.exit_code, failed_run.statuses) == (1, {"macro.shop.fill": "error"})
    shop.query_rows("create table t (n int)", write=True)
    shop.run_command("mkgen retry")
    assert shop.query_rows("from t") == [(3,)]


def test_source_freshness_reports_each_status(shop):
    shop.query_rows(
        "create table loads as select now() - to_hours(age) as seen, age"
        " from (values (0), (5), (50)) t(age)",
        write=True,
    )
    sources = """
        sources:
          - name: app
            schema: main
            config:
              freshness:
                warn_after: {count: 1, period: hour}
                error_after: {count: 1, period: day}
            tables:
              - {name: loads, loaded_at_field: seen}
              - {name: late, identifier: loads, loaded_at_field: seen, freshness: {filter: age > 0}}
              - {name: old, identifier: loads, loaded_at_query: "select min(seen) from {{ this }}"}
              - {name: empty, identifier: loads, loaded_at_field: seen, freshness: {filter: 1 = 0}}
              - {name: gone, loaded_at_field: seen}
              - {name: unwatched, freshness: null}
    """
    shop.write_files({"models/app.yml": sources})
    assert shop.run_command("mkgen source freshness", ok=False).exit_code == 1
    results = json.loads((shop.root / "target/sources.json").read_text())["results"]
    assert {result["unique_id"].split(".")[-1]: result["status"] for result in results} == {
        "loads": "pass",
        "late": "warn",
        "old": "error",
        "empty": "error",
        "gone": "runtime error",
    }
    shop.run_command("mkgen source freshness -s source:app.late -o late.json")
    assert (
        "5:00:"
        in shop.run_command(
            "mkgen source freshness -s source:app.late --warn-error", ok=False
        ).output
    )
    assert (shop.root / "late.json").exists()


def test_debug_reports_the_failed_check(shop):
    assert "All checks passed" in shop.run_command("mkgen debug").output
    shop.write_files({"shop.duckdb": b"not a database" * 1000})
    run = shop.run_command("mkgen debug", ok=False)
    assert (run.exit_code, "FAILED connection" in run.output) == (1, True)


def test_init_creates_a_buildable_project_and_overwrites_nothing(shop):
    shop.run_command("mkgen init fresh && make -C fresh")
    assert shop.query_rows("select count(*) from customers", "fresh/fresh.duckdb") == [(2,)]
    assert "already exists" in shop.run_command("mkgen init fresh", ok=False).output
    assert (
        "invalid project or profile name" in shop.run_command("mkgen init ../up", ok=False).output
    )


def test_deps_redacts_secrets_from_output_and_lock_file(shop):
    shop.write_files(
        {
            "s3cret/dbt_project.yml": "name: tools",
            "packages.yml": """packages: [{git: "{{ env_var('DBT_ENV_SECRET_AT') }}"}]""",
        }
    )
    commit = (
        "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"
    )
    shop.run_command(f"cd s3cret && {commit}")
    run = shop.run_command("mkgen deps", env={"DBT_ENV_SECRET_AT": str(shop.root / "s3cret")})
    assert (shop.root / "dbt_packages/tools/dbt_project.yml").exists()
    assert "s3cret" not in run.output + (shop.root / "package-lock.yml").read_text()


def test_clean_removes_only_generated_files(project):
    profile = "shop: {target: a, outputs: {a: {type: duckdb, path: target/mkgen/shop.duckdb}}}"
    project.write_files(
        {"profiles.yml": profile, "target/notes.txt": "mine", "target/compiled/a.sql": "mine"}
    )
    project.write_model(
        "out", "select 1 as n", materialized="external", location="target/catalog.json"
    )
    project.write_model(
        "inside", "select 1 as n", materialized="external", location="target/mkgen/n.csv"
    )
    project.run_command("mkgen build && mkgen compile && mkgen report && mkgen clean")
    remaining_paths = {
        str(path.relative_to(project.root / "target")) for path in project.root.glob("target/**/*")
    }
    user_paths = {"notes.txt", "compiled", "compiled/a.sql", "catalog.json"}
    assert remaining_paths == user_paths | {"mkgen", "mkgen/shop.duckdb", "mkgen/n.csv"}


def test_commands_write_nothing_outside_a_project(shop):
    shop.write_files({"dbt_project.yml": None, "profiles.yml": None})
    for command in ("-o Makefile", "build", "clean", "ls"):
        assert "mkgen init" in shop.run_command(f"mkgen {command}", ok=False).output
    assert not list(shop.root.iterdir())


def test_makefile_from_invalid_arguments_fails_with_a_hint(project):
    project.run_command("mkgen --targt prod > Makefile", ok=False)
    assert "mkgen -o Makefile" in project.run_make(ok=False).output
    assert "make TARGET=" in project.run_command("mkgen --target prod -o Makefile").output
    assert project.run_make().built_nodes == {"raw", "orders", "totals"}
