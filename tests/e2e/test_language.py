"""The YAML and Jinja features of dbt projects, and their effect on a build."""

import json
import shutil
import textwrap

import pytest
from support.project import PROFILE, PROJECT

PACKAGE = {
    "packages.yml": "packages:\n  - local: kit\n",
    "kit/dbt_project.yml": "name: kit\nversion: 1.2.3\nmodels:\n  kit:\n    +schema: kit\n",
}


def test_conversion_filters_convert_in_yaml_but_not_in_sql(shop):
    shop.write_files(
        {
            "dbt_project.yml": PROJECT
            + """    +meta: {size: "{{ '7' | as_number }}", word: "{{ 7 | as_text }}"}\n"""
        }
    )
    shop.write_model(
        "converted",
        "select {{ '007' | as_number | length }}, '{{ 'yes' | as_bool }}',"
        " {{ config.get('meta').size is number }}, {{ config.get('meta').word is string }}",
    )

    shop.run_make()

    assert shop.query_rows("from converted") == [(3, "yes", True, True)]


def test_macro_parameters_accept_type_annotations(shop):
    signature = "total(a: Dict[str, int], b: int = {'x': 2}['x'], c=[1, 2][1:])"
    shop.write_files(
        {"macros/m.sql": f"{{% macro {signature} %}}{{{{ a.n + b + c[0] }}}}{{% endmacro %}}"}
    )
    shop.write_model("sums", "select {{ total({'n': 1}) }}")

    shop.run_make()

    assert shop.query_rows("from sums") == [(5,)]


def test_files_with_bom_and_crlf_build_identically(shop):
    def encode_for_windows(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    shop.write_files(
        {
            "dbt_project.yml": encode_for_windows(PROJECT),
            "profiles.yml": encode_for_windows(PROFILE),
            "macros/one.sql": encode_for_windows("{% macro one() -%}\n\t1\n{%- endmacro %}\n"),
            "models/orders.sql": encode_for_windows(
                "select\n\t{{ one() }} as id,\n\t'a\nb' as note\n"
            ),
            "models/s.yml": encode_for_windows(
                "models:\n- name: orders\n  tests: [unique: {column_name: id}]\n"
            ),
        }
    )

    assert shop.run_make().tested_nodes == {"unique_orders_id"}
    assert shop.query_rows("from orders") == [(1, "a\nb")]


def test_legacy_path_keys_and_dbtignore_apply(shop):
    shop.write_files(
        {
            "dbt_project.yml": """
                name: shop
                source-paths: [sql]
                data-paths: [data]
                seeds:
                  shop:
                    prices:
                      column_types: {code: varchar}
                """,
            ".dbtignore": "ignored_*.sql\n",
            "data/prices.csv": "code\n007\n",
            "sql/codes.sql": "select * from {{ ref('prices') }}",
            "sql/ignored_one.sql": "{{ not Jinja at all",
        }
    )

    assert shop.run_make().built_nodes == {"prices", "codes"}
    assert shop.query_rows("from codes") == [("007",)]


def test_ref_defaults_to_the_latest_version(shop):
    shop.write_model("orders_v1", "select 1 as id")
    shop.write_model("orders_v2", "select 2 as id")
    shop.write_model(
        "both", "select * from {{ ref('orders') }} as a, {{ ref('orders', v=1) }} as b"
    )
    shop.write_files(
        {
            "models/s.yml": """
                models:
                  - name: orders
                    columns: [{name: id, data_tests: [not_null]}]
                    versions: [{v: 1, config: {alias: old_orders}}, {v: 2}]
                """
        }
    )

    assert shop.run_make().tested_nodes == {"not_null_orders_v1_id", "not_null_orders_v2_id"}
    assert shop.query_rows('from "both", old_orders, orders_v2') == [(2, 1, 1, 2)]


def test_private_model_is_accessible_only_in_its_group(shop):
    shop.write_files({"models/s.yml": "groups: [{name: finance, owner: {name: Finance}}]"})
    shop.write_model("payments", "select 1 as id", group="finance", access="private")
    shop.write_model("report", "select * from {{ ref('payments') }}")
    assert "'payments' is private to the group 'finance'" in shop.run_make(ok=False).output

    shop.write_model("report", "select * from {{ ref('payments') }}", group="finance")

    assert shop.run_make().built_nodes == {"payments", "report"}


def test_project_overrides_a_package_source(shop):
    shop.write_files(
        PACKAGE
        | {
            "kit/models/s.yml": "sources: [{name: raw, tables: [{name: orders}]}]",
            "kit/models/staged.sql": "select * from {{ source('raw', 'orders') }}",
            "seeds/sales.csv": "id\n4\n",
            "models/s.yml": """
                sources:
                  - name: raw
                    overrides: kit
                    schema: main
                    tables: [{name: orders, identifier: sales}]
                """,
        }
    )

    shop.run_make()

    assert shop.query_rows("from main_kit.staged") == [(4,)]


def test_doc_block_is_rendered_and_persisted_as_a_comment(shop):
    shop.write_model("orders", "select 1 as id", persist_docs={"relation": True})
    shop.write_files(
        {
            "models/d.md": "{% docs d %}{# x #}Use {%- raw %} {{ ref }}{% endraw %}{% enddocs %}",
            "models/s.yml": "models: [{name: orders, description: \"{{ doc('d') }}\"}]",
        }
    )

    shop.run_make()

    comment = "select comment from duckdb_tables() where table_name = 'orders'"
    assert shop.query_rows(comment) == [("Use {{ ref }}",)]


def test_graph_variable_includes_defaults_for_omitted_keys(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model(
        "graph_reader",
        """
        {% if execute %}
          {% set metric = graph.metrics['metric.shop.sold'] %}
          select '{{ metric.type_params.measure.name }}', '{{ metric.depends_on.nodes[0] }}',
            {{ graph.sources['source.shop.raw.sales'].freshness.warn_after.count is none }},
            '{{ builtins.ref.config.dependencies.kit.version }}'
        {% endif %}
        """,
    )
    shop.write_files(
        PACKAGE
        | {
            "models/s.yml": """
                sources: [{name: raw, tables: [{name: sales}]}]
                semantic_models:
                  - {name: sales, model: "ref('orders')", measures: [{name: n, agg: sum}]}
                metrics: [{name: sold, label: Sold, type: simple, type_params: {measure: n}}]
                exposures: [{name: board, owner: {name: Sales}, depends_on: ["metric('sold')"]}]
                """
        }
    )

    shop.run_make()

    assert shop.query_rows("from graph_reader") == [
        ("n", "semantic_model.shop.sales", True, "1.2.3")
    ]
    assert shop.run_command("mkgen run --force -s +exposure:board").built_nodes == {"orders"}


def test_set_iteration_order_is_deterministic(shop):
    shop.write_model(
        "wide", "select {{ set('abcdefgh').union('xy') | join(', 1 as ') }} from range(1) t(a)"
    )
    shop.run_make(env={"PYTHONHASHSEED": "1"})
    shutil.rmtree(shop.root / "target")

    assert shop.run_make(env={"PYTHONHASHSEED": "2"}).built_nodes == set()


def test_schema_name_macro_can_log_and_read_flags(shop):
    macro = """
        {% macro generate_schema_name(custom, node) %}
          {{ log('naming', info=true) }}{{ flags.WHICH }}_{{ node.resource_type }}
        {% endmacro %}"""
    shop.write_files({"macros/names.sql": macro})
    shop.write_model("orders", "select 1 as id")

    shop.run_make()

    assert shop.query_rows("from build_model.orders") == [(1,)]


def test_on_run_end_hook_receives_results(shop):
    hook = """
        on-run-end: >
          create table report as {% for r in results %}select '{{ r.node.name }}', '{{ r.status }}',
          timestamp '{{ r.to_dict().timing[0].completed_at }}' > '2020-01-01', '{{ schemas[0] }}'
          {% endfor %}
    """
    shop.write_files({"dbt_project.yml": PROJECT + textwrap.dedent(hook)})
    shop.write_model("orders", "select 1 as id")

    shop.run_make()

    assert shop.query_rows("from report") == [("orders", "success", True, "main")]


def test_manifest_has_macro_docs_and_unrendered_configs(shop):
    shop.write_files(
        PACKAGE
        | {
            "kit/models/staged_v1.sql": "select 1 as id",
            "kit/macros/one.sql": "{% macro one(n) %}1{% endmacro %}",
            "kit/models/s.yml": """
                models: [{name: staged, versions: [{v: 1, config: {alias: first}}]}]
                macros: [{name: one, description: Returns 1., arguments: [{name: n}]}]
                """,
        }
    )

    shop.run_command("mkgen parse")

    manifest = json.loads((shop.root / "target/manifest.json").read_text())
    unrendered_config = manifest["nodes"]["model.kit.staged.v1"]["unrendered_config"]
    assert unrendered_config == {"schema": "kit", "alias": "first"}
    assert manifest["macros"]["macro.kit.one"]["description"] == "Returns 1."


def test_add_query_bindings_are_escaped(shop):
    hook = """{% do adapter.add_query(
        "insert into " ~ this ~ " values (?, '?'), (?, ?)", bindings=["it's ?", none, 2]) %}"""
    shop.write_model("notes", "select 'a' as x, 'b' as y where false", post_hook=hook)

    shop.run_make()

    assert shop.query_rows("from notes") == [("it's ?", "?"), (None, "2")]


@pytest.mark.parametrize(
    ("required", "expects_warning"), [("'<1.6.0'", False), ("['>=2.0.0']", True)]
)
def test_only_a_newer_required_dbt_version_produces_a_warning(shop, required, expects_warning):
    shop.write_files({"dbt_project.yml": f"{PROJECT}require-dbt-version: {required}\n"})
    shop.write_model("orders", "select 1 as id")

    assert ("requires dbt" in shop.run_command("mkgen build").output) == expects_warning


def test_python_model_ignores_directory_materialization(shop):
    shop.write_files(
        {
            "dbt_project.yml": PROJECT.replace("table", "ephemeral"),
            "models/numbers.sql": "select * from range(3) as t (n)",
            "models/total.py": """
                def model(dbt, session):
                    dbt.config(step=10)
                    return dbt.ref("numbers").aggregate(f"sum(n) * {dbt.config.get('step')} as n")
                """,
        }
    )

    shop.run_make()

    assert shop.query_rows("from total") == [(30,)]


def test_models_write_to_attached_database_and_parquet_file(shop):
    attach = "threads: 4, attach: [{path: archive.duckdb}]}"
    shop.write_files({"profiles.yml": PROFILE.replace("threads: 4}", attach)})
    shop.write_model("archived", "select 1 as id", database="archive")
    shop.write_model(
        "out", "from {{ ref('archived') }}", materialized="external", location="out/o.parquet"
    )
    shop.run_make()
    assert shop.query_rows("from archived", "archive.duckdb") == [(1,)]
    assert shop.run_make().built_nodes == set()

    shop.write_files({"out/o.parquet": None})

    assert shop.run_make().built_nodes == {"out"}
    assert shop.query_rows("from 'out/o.parquet'") == [(1,)]


def test_in_memory_database_is_fully_rebuilt_on_every_run(shop):
    shop.write_files({"profiles.yml": PROFILE.replace("shop.duckdb", "':memory:'")})
    shop.write_model("orders", "select 1 as id")
    shop.write_model("out", "from {{ ref('orders') }}", materialized="external", location="o.csv")
    shop.run_make()

    assert shop.run_make().built_nodes == {"orders", "out"}
    assert (shop.root / "o.csv").read_text() == "id\n1\n"


def test_failing_rows_are_stored_and_thresholds_determine_the_status(shop):
    shop.write_model("orders", "select * from (values (1), (null), (null)) as t (id)")
    shop.write_files(
        {
            "tests/blank.sql": "{{ config(store_failures=true, error_if='> 2', warn_if='> 1') }}"
            " from {{ ref('orders') }} where id is null"
        }
    )

    assert shop.run_make().statuses["test.shop.blank"] == "warn"
    assert shop.query_rows("from main_dbt_test__audit.blank") == [(None,), (None,)]


def test_contract_enforces_column_types_and_constraints(shop):
    shop.write_files(
        {
            "models/s.yml": """
                models:
                  - name: orders
                    config: {contract: {enforced: true}}
                    columns:
                      - {name: id, data_type: int, constraints: [{type: check, expression: id > 0}]}
                """
        }
    )
    shop.write_model("orders", "select 1 as id")
    shop.run_make()

    shop.write_model("orders", "select '1' as id")
    assert (
        "id is VARCHAR in the query and INTEGER in the contract" in shop.run_make(ok=False).output
    )
    shop.write_model("orders", "select -1 as id")
    assert "CHECK constraint" in shop.run_make(ok=False).output
    assert shop.query_rows("from orders") == [(1,)]
