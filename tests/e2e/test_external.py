"""`external` models: file formats, partitions and ownership of the output files."""

import pytest
from support.project import PROFILE

ROWS_SQL = "from (values (1, 'a;b'), (2, null)) as t(id, note)"
FORMAT_CONFIGS = {
    "parquet": {},
    "csv_dialect": {"location": "out/d.csv.gz", "options": {"delim": ";", "null": "none"}},
    "json_lines": {"location": "out/l.json"},
    "partitioned": {"options": {"partition_by": "id"}},
    "compressed": {"format": "csv", "options": {"partition_by": ["id"], "compression": "gzip"}},
}


def test_every_format_round_trips_rows_and_empty_results(shop):
    configs = FORMAT_CONFIGS | {"headerless": {"location": "b.csv", "options": {"header": False}}}
    for where_clause, expected_rows in (("", [(1, "a;b"), (2, None)]), ("where false", [])):
        for name, config in configs.items():
            shop.write_model(name, f"{ROWS_SQL} {where_clause}", materialized="external", **config)
        shop.run_make()
        for name in configs:
            assert shop.query_rows(f"select id, note from {name} order by id") == expected_rows, (
                name
            )


def test_in_memory_database_registers_the_files_of_a_previous_run(shop):
    shop.write_files({"profiles.yml": PROFILE.replace("shop.duckdb", "':memory:'")})
    hook = 'on-run-start: "{{ register_upstream_external_models() }}"\n'
    shop.write_files({"dbt_project.yml": (shop.root / "dbt_project.yml").read_text() + hook})
    for name, config in FORMAT_CONFIGS.items():
        shop.write_model(name, ROWS_SQL, materialized="external", **config)
    union = " union ".join(
        f"select id, note from {{{{ ref('{name}') }}}}" for name in FORMAT_CONFIGS
    )
    shop.write_model("joined", f"{union} order by id", materialized="external", location="all.csv")

    shop.run_command("mkgen run --exclude joined")
    shop.run_command("mkgen run --select joined")

    assert (shop.root / "all.csv").read_text() == "id,note\n1,a;b\n2,\n"


def write_partitioned_model(shop, rows="(1, 'a')", location="partitioned", config=None, **options):
    sql = f"from (values {rows}) as t(id, note)"
    options = {"partition_by": "id"} | options
    shop.write_model(
        "partitioned",
        sql,
        materialized="external",
        location=location,
        options=options,
        **config or {},
    )


@pytest.mark.parametrize("overwrite", [False, True])
def test_first_write_to_a_nonempty_directory_requires_overwrite_and_deletes_nothing(
    shop, overwrite
):
    write_partitioned_model(shop, overwrite=overwrite)
    shop.write_files({"partitioned/unmanaged.txt": "keep"})

    shop.run_make(ok=overwrite)

    assert (shop.root / "partitioned/unmanaged.txt").exists()


@pytest.mark.parametrize("location", ["partitioned", "~/partitioned"])
def test_rebuild_deletes_only_the_files_that_mkgen_wrote(shop, location):
    env = {"HOME": str(shop.root)}
    write_partitioned_model(shop, location=location)
    shop.run_make(env=env)
    shop.write_files({"partitioned/raw.csv": "id\n1\n", "partitioned/id=1/notes.txt": "keep"})
    assert shop.run_make(env=env).built_nodes == set()

    write_partitioned_model(shop, "(2, 'b')", location)
    shop.run_make(env=env)

    paths = {str(path.relative_to(shop.root)) for path in shop.root.glob("partitioned/**/*.*")}
    assert paths == {
        "partitioned/raw.csv",
        "partitioned/id=1/notes.txt",
        "partitioned/id=2/data_0.parquet",
    }


def test_overwrite_replaces_unmanaged_output_but_no_input_file(shop):
    shop.write_files(
        {"partitioned/id=7/data_0.parquet": "old", "partitioned/raw/data_0.parquet": "input"}
    )
    write_partitioned_model(shop, overwrite=True)
    assert "raw/data_0.parquet" in shop.run_make(ok=False).output

    shop.run_command("mv partitioned/raw/data_0.parquet partitioned/input.parquet")
    shop.run_make()

    assert shop.query_rows("select id from partitioned") == [(1,)]
    assert (shop.root / "partitioned/input.parquet").read_text() == "input"


def test_append_loads_each_batch_once_despite_unmanaged_files_and_failures(shop):
    write_partitioned_model(shop, append=True)
    shop.run_make()
    shop.write_files({"partitioned/.DS_Store": ""})
    assert shop.run_make().built_nodes == set()

    write_partitioned_model(shop, "(2, 'b')", config={"post_hook": "from missing"}, append=True)
    shop.run_make(ok=False)
    assert shop.query_rows("select id from partitioned") == [(1,)]
    write_partitioned_model(shop, "(2, 'b')", append=True)
    shop.run_make()

    assert shop.query_rows("select id from partitioned order by id") == [(1,), (2,)]


def test_overwrite_keeps_a_file_that_does_not_match_the_filename_pattern(shop):
    shop.write_files({"data/raw.csv": "id\n1\n", "data/out_7.csv": "id\n7\n"})
    options = {"per_thread_output": True, "overwrite": True, "filename_pattern": "'out_{i}'"}
    config = {"materialized": "external", "location": "data", "format": "csv", "options": options}
    shop.write_model("export", "from 'data/raw.csv'", **config)
    assert "raw.csv, which mkgen did not write" in shop.run_make(ok=False).output
    (shop.root / "data/raw.csv").rename(shop.root / "raw.csv")
    shop.write_model("export", "from 'raw.csv'", **config)
    shop.run_make()
    assert [path.name for path in (shop.root / "data").iterdir()] == ["out_0.csv"]


def test_file_ownership_survives_a_change_of_location_or_materialization(shop):
    steps = [("external", "a"), ("external", "b"), ("table", "b"), ("external", "./a")]
    for key, (materialized, location) in enumerate(steps):
        config = {"location": location, "format": "parquet", "options": {"partition_by": "key"}}
        shop.write_model(
            "export", f"select {key} as key, 1 as id", materialized=materialized, **config
        )
        shop.run_make()
    assert [path.name for path in (shop.root / "a").iterdir()] == ["key=3"]


def test_dropped_view_of_an_append_is_created_without_a_second_load(shop):
    config = {"format": "parquet", "options": {"partition_by": "key", "append": True}}
    shop.write_model(
        "export", "select 1 as key, 2 as id", materialized="external", location="a", **config
    )
    shop.run_make()
    shop.query_rows("drop view export", write=True)
    assert shop.run_make().built_nodes == {"export"}
    assert shop.query_rows("select id from export") == [(2,)]
    assert shop.run_make().built_nodes == set()
