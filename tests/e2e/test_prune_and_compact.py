"""`mkgen prune` and `mkgen compact` never remove data that may still be needed."""

import os
import signal

import duckdb
from support.polling import wait_until

LIST_RELATIONS_SQL = (
    "select table_name from information_schema.tables where table_schema != '_mkgen'"
)
CREATE_OBJECTS_SQL = """
    create schema unmanaged; create type mood as enum ('glad', 'sad'); create sequence ids start 5;
    create table unmanaged.people (id int primary key default nextval('ids'), mood mood);
    insert into unmanaged.people (mood) values ('sad'), ('glad');
    create index by_mood on unmanaged.people (mood); comment on table unmanaged.people is 'ours';
    create macro twice(n) as n * 2;
    create table filler as select random() from range(1000000); checkpoint;
    create table shuffled as select * from range(300000) order by hash(range); checkpoint;
    drop table filler;
"""


def list_relations(shop):
    return {name for (name,) in shop.query_rows(LIST_RELATIONS_SQL)}


def test_prune_lists_by_default_and_drops_stateful_tables_only_by_name(shop):
    shop.write_model("retained", "select 1 as id")
    shop.write_model("old", "select 1 as id")
    shop.write_model("old_view", "select * from {{ ref('old') }}", materialized="view")
    shop.write_model("events", "select 1 as id", materialized="incremental")
    shop.write_model("disabled", "select 1 as id")
    shop.run_make()
    shop.write_files({f"models/{name}.sql": None for name in ("old", "old_view", "events")})
    shop.write_model("disabled", "select 1 as id", enabled=False)

    assert shop.run_command("mkgen prune").output.splitlines()[2:] == [
        "main.disabled  table  --drop NAME  its node is disabled",
        "main.events    table  --drop NAME  its rows may not be reproducible",
        "main.old       table  --drop       its node was removed",
        "main.old_view  view   --drop       its node was removed",
    ]
    assert len(list_relations(shop)) == 5
    assert (
        "still read by main.old_view" in shop.run_command("mkgen prune --drop old", ok=False).output
    )
    assert "not a relation" in shop.run_command("mkgen prune --drop events kept", ok=False).output

    shop.run_command("mkgen prune --drop")
    assert list_relations(shop) == {"retained", "events", "disabled"}
    shop.run_command("mkgen prune --drop events")
    assert list_relations(shop) == {"retained", "disabled"}
    assert shop.run_make().built_nodes == set()


def test_prune_keeps_referenced_and_externally_modified_relations(shop):
    names = ("as_source", "by_name", "under_a_view", "replaced")
    for name in names:
        shop.write_model(name, "select 1 as id")
    shop.run_make()
    shop.write_files({f"models/{name}.sql": None for name in names})
    shop.write_files({"models/s.yml": "sources: [{name: main, tables: [{name: as_source}]}]"})
    shop.write_model("reader", "select * from by_name")
    shop.query_rows(
        "create view unmanaged as from under_a_view; update replaced set id = 2", write=True
    )

    assert shop.run_command("mkgen prune --drop").output.count("(kept)") == 4
    assert "cannot be dropped" in shop.run_command("mkgen prune --drop replaced", ok=False).output
    assert list_relations(shop) == {*names, "unmanaged"}


def test_prune_ignores_other_targets_and_projects(shop):
    profile = (shop.root / "profiles.yml").read_text()
    shop.write_files({"profiles.yml": profile.replace("prod.duckdb", "shop.duckdb, schema: prod")})
    shop.write_model("orders", "select 1 as id")
    shop.run_make("TARGET=prod")
    shop.run_make()
    assert "nothing is left" in shop.run_command("mkgen prune --drop").output

    shop.write_files({"dbt_project.yml": "name: other\nprofile: shop\n", "models/orders.sql": None})

    assert "nothing is left" in shop.run_command("mkgen prune --drop").output
    assert len(shop.query_rows(LIST_RELATIONS_SQL)) == 2


def create_fragmented_database(shop):
    shop.write_model("orders", "select * from range(9) order by 1 desc")
    shop.write_model("recent", "select * from {{ ref('orders') }}", materialized="view")
    shop.write_model("events", "select * from {{ ref('recent') }}", materialized="incremental")
    shop.run_make()
    shop.query_rows(CREATE_OBJECTS_SQL, write=True)
    return shop.root / "shop.duckdb"


def test_compact_shrinks_the_file_and_preserves_all_objects(shop):
    link, file = create_fragmented_database(shop), shop.root / "elsewhere/shop.duckdb"
    file.parent.mkdir()
    link.rename(file)
    link.symlink_to(file)
    file.chmod(0o640)
    size = file.stat().st_size
    state_sql = """
        select (select list(range order by rowid) from shuffled), twice(2),
            (select comment from duckdb_tables() where table_name = 'people'),
            (select list(index_name) from duckdb_indexes()),
            (select tags from duckdb_databases() where not internal)
    """
    expected = shop.query_rows(state_sql)

    assert "went from" in shop.run_command("mkgen compact").output

    assert file.stat().st_size < size / 2
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert os.listdir(file.parent) == ["shop.duckdb"]
    assert shop.query_rows(state_sql) == expected
    assert shop.query_rows("select nextval('ids')", write=True) == [(7,)]
    assert shop.run_make().built_nodes == set()


def test_compact_changes_nothing_if_the_disk_is_full_or_it_is_killed(shop):
    file = create_fragmented_database(shop)
    rows = shop.query_rows("select sum(range) from shuffled")

    result = shop.run_command("ulimit -f 600; mkgen compact", ok=False)
    assert "is unchanged" in result.output
    assert not list(shop.root.glob("*.compacting"))

    process = shop.start_command("exec mkgen compact")
    copy_path = shop.root / "shop.duckdb.compacting/copy.duckdb"
    wait_until(lambda: copy_path.exists() or process.poll() is not None)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert shop.query_rows("select sum(range) from shuffled") == rows

    shop.run_command("mkgen compact")
    assert [path.name for path in shop.root.glob("shop.duckdb*")] == [file.name]


def test_compact_refuses_while_another_program_reads_the_file(shop):
    file = create_fragmented_database(shop)
    with duckdb.connect(str(file), read_only=True):
        assert "is held by" in shop.run_command("mkgen compact", ok=False).output
