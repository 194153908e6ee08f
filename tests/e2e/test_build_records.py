"""Build records that are damaged, or that are in format 1, duplicate no rows."""

import json

import pytest

JOURNAL_MATERIALIZATION = """
{% materialization journal, default %}
  {% call statement('main') %}
    create table if not exists {{ this }} as from ({{ sql }}) limit 0;
    insert into {{ this }} {{ sql }}
  {% endcall %}
  {% do adapter.commit() %}
  {{ return({'relations': [this]}) }}
{% endmaterialization %}
"""
CONTRACT_YAML = "models: [{name: events, columns: [{name: id, data_type: integer}]}]"
FORMAT_1_KEYS = {
    "query:sql:": "its SQL",
    "query:config:": "its config",
    "query:contract:": "its contract",
    "query:settings:": "the database's settings",
    "query:engine_version:": "the engine's version",
    "query:columns_read:": "the columns read",
}


def convert_to_format_1(shop, replaced_inputs):
    """Store the only record with the inputs that 0.1.0 had, updated by `replaced_inputs`."""
    ((content,),) = shop.query_rows("select content from _mkgen.records")
    record = json.loads(content)
    inputs = {FORMAT_1_KEYS[k]: v for k, v in record["inputs"].items() if k in FORMAT_1_KEYS}
    content = json.dumps(record | {"inputs": inputs | replaced_inputs})
    shop.query_rows(f"update _mkgen.records set format = 1, content = $${content}$$", write=True)


@pytest.mark.parametrize("materialized", ["incremental", "journal"])
def test_upgrade_does_not_repeat_an_append_that_renders_the_start_time(shop, materialized):
    shop.write_files({"macros/journal.sql": JOURNAL_MATERIALIZATION})
    shop.write_model(
        "events",
        "select 1 as id, '{{ run_started_at }}' as loaded_at",
        materialized=materialized,
        meta={"mkgen": {"rerun": "on_change"}},
    )
    shop.run_make()
    convert_to_format_1(shop, {"its SQL": "a digest of the plan of 0.1.0"})

    assert shop.run_make().built_nodes == set()
    assert shop.query_rows("select id from events") == [(1,)]

    path = shop.root / "models/events.sql"
    path.write_text(path.read_text().replace("1 as id", "2 as id"))
    shop.run_make()
    assert shop.query_rows("select id from events order by id") == [(1,), (2,)]


def test_edit_made_before_the_first_run_after_an_upgrade_is_loaded(shop):
    sql = "select 1 as id, '{{ run_started_at }}' as loaded_at"
    config = {"materialized": "incremental", "meta": {"mkgen": {"rerun": "on_change"}}}
    shop.write_model("events", sql, **config)
    shop.run_make()
    convert_to_format_1(shop, {"its SQL": "a digest of the plan of 0.1.0"})
    shop.write_model("events", sql.replace("1 as id", "2 as id"), **config)

    assert shop.run_make().built_nodes == {"events"}
    assert shop.query_rows("select id from events order by id") == [(1,), (2,)]


def test_upgrade_does_not_repeat_a_custom_append_with_a_contract(shop):
    shop.write_files(
        {"macros/journal.sql": JOURNAL_MATERIALIZATION, "models/events.yml": CONTRACT_YAML}
    )
    shop.write_model(
        "events", "select 1 as id", materialized="journal", contract={"enforced": True}
    )
    shop.run_make()
    convert_to_format_1(shop, {})

    assert shop.run_make().built_nodes == set()
    assert shop.query_rows("from events") == [(1,)]


@pytest.mark.parametrize("content", ["'{\"node\":'", "'[]'", "'{}'", "null"])
def test_record_that_cannot_be_decoded_is_an_error_with_a_fix(shop, content):
    shop.write_model("events", "select 1 as id", materialized="incremental")
    shop.run_make()
    shop.query_rows(f"update _mkgen.records set content = {content}", write=True)

    output = shop.run_make(ok=False).output
    assert "the build record 'shop.main.events' cannot be decoded" in output
    assert "delete its rows from _mkgen.records" in output

    shop.query_rows("delete from _mkgen.records", write=True)
    shop.run_make()
    assert shop.query_rows("from events") == [(1,)]
