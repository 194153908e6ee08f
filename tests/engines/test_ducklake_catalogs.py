"""Change detection and concurrent writers, with each type of metadata catalog.

The lake is the profile's `path` on the engine `ducklake`, and an attachment on its variant.
"""

import concurrent.futures
import contextlib
import os
import random
import shutil
import threading

import pytest
from support.engine_project import EngineProject
from support.engines.ducklake import CONFIG_OPTIONS, DuckLakeHarness, connect_lake
from support.polling import wait_until

pytestmark = pytest.mark.engines("ducklake")
on_shared_catalogs = pytest.mark.parametrize("project", ["sqlite", "postgres"], indirect=True)
EVENTS = "{{ source('raw', 'events') }}"


class CatalogHarness(DuckLakeHarness):
    def __init__(self, path, options):
        self.path = path
        self.options = ", ".join(f"{name} '{value}'" for name, value in options.items())

    def connect(self, project):
        connection = connect_lake(f"ducklake:{self.path}", "lake", f"({self.options})")
        return connection.execute("set ducklake_max_retry_count = 100")


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def project(request, engine, get_profile_output, tmp_path):
    get_profile_output(engine)
    path, options = f"{request.param}:{tmp_path}/lake.db", {"data_path": f"{tmp_path}/files"}
    if request.param == "postgres":
        server = get_profile_output("postgres")
        login = (f"{key}={server[key]}" for key in ("host", "port", "user", "dbname", "password"))
        path = f"postgres:{' '.join(login)}"
        options["metadata_schema"] = f"lake_{os.urandom(4).hex()}"
    output = {"type": "duckdb", "config_options": dict(CONFIG_OPTIONS), "database": "lake"}
    if engine == "ducklake":
        secret = {"type": "ducklake", "name": "shop_lake", "metadata_path": path, **options}
        output |= {"path": "ducklake:shop_lake", "secrets": [secret]}
    else:
        output["attach"] = [{"path": f"ducklake:{path}", "alias": "lake", "options": options}]
    project = EngineProject(tmp_path / "project", output, CatalogHarness(path, options))
    project.create_source("events", "select range as id from range(20)")
    return project


@contextlib.contextmanager
def hide_data_files(project):
    """Any scan of a table with more rows than DuckLake inlines in its catalog then fails."""
    directory = project.root.parent / "files" / project.schema
    directory.rename(hidden := directory.with_name("hidden"))
    yield
    hidden.rename(directory)


def test_snapshots_reveal_every_write_without_a_scan(project):
    project.write_model("copied", f"select * from {EVENTS}")
    project.write_model("log", f"select * from {EVENTS}", materialized="incremental")
    project.write_model("viewed", "select * from {{ ref('copied') }}", materialized="view")
    for name in ("copied", "log", "viewed"):
        project.write_properties(name, columns=[{"name": "id", "data_tests": ["not_null"]}])
    assert len(project.run_make("-j4").tested_nodes) == 3

    project.execute_sql("create table main.events as select 1 as id")
    with hide_data_files(project):
        for _ in range(2):
            assert "nothing to do" in project.run_make().output

    latest = "(select max(snapshot_id) from lake.snapshots())"
    for statements in (
        ["insert into @.events values (20)"],
        ["delete from @.events where id = 3"],
        ["alter table @.events add column note text"],
        ["create or replace table @.events as select 1 as id limit 0"],
        [  # the only snapshot that mentions the write is expired
            "insert into @.events values (7)",
            f"set variable written = [{latest}]",
            "create table @.other (id int)",
            "call ducklake_expire_snapshots('lake', versions => getvariable('written'))",
        ],
        [
            "insert into @.other values (8)",
            "drop table @.events",
            "alter table @.other rename to events",
        ],
        ["delete from @.copied"],
    ):
        project.execute_sql(*statements)
        assert "copied" in project.run_make("copied").built_nodes, statements
        assert project.fetch_rows("copied") == project.fetch_rows("events")
        assert "nothing to do" in project.run_make("copied").output


def test_partial_run_does_not_hide_a_write_from_other_nodes(project):
    project.write_model("copied", f"select * from {EVENTS}")
    project.write_model("other", "select 1 as n")
    project.run_make()

    project.execute_sql("delete from @.events")
    project.run_make("other")

    assert project.run_make().built_nodes == {"copied"}


def write_gate_macro(project):
    """`gate()` is a hook that creates the file `entered`, then waits for a write to a FIFO."""
    os.mkfifo(project.root / "gate")
    macro = """
        {% macro gate() %}{% if execute and env_var('GATE', '') %}
          copy (select 1) to 'entered' (format csv);
          select count(*) from read_csv('gate', columns = {'n': 'int'}, auto_detect = false)
        {% endif %}{% endmacro %}
    """
    project.write_files({"macros/gate.sql": macro})


@contextlib.contextmanager
def pause_build(project):
    process = project.start_command("make", env={"GATE": "1"})
    try:
        wait_until(lambda: (project.root / "entered").exists() or process.poll() is not None)
        assert process.poll() is None, process.communicate()[0]
        yield
        (project.root / "gate").write_text("1\n")
        output = process.communicate(timeout=240)[0]
        assert process.returncode == 0, output
    finally:
        if process.poll() is None:
            project.kill_process_group(process)


@on_shared_catalogs
def test_writes_during_a_build_are_detected_and_runs_are_serialized(project, tmp_path):
    write_gate_macro(project)
    project.write_model("copied", f"select * from {EVENTS}")
    batch = "select max(id) as id from {{ ref('copied') }}"
    project.write_model("log", batch, materialized="incremental", post_hook="{{ gate() }}")
    project.write_model("total", "select count(*) as n from {{ ref('log') }}")
    project.run_make()
    other = EngineProject(tmp_path / "other", project.output, project.harness)
    shutil.copytree(project.root, other.root, dirs_exist_ok=True, ignore=lambda *_: ["gate"])
    project.execute_sql("insert into @.events values (20)")

    with pause_build(project):
        project.execute_sql("insert into @.events values (0)", "insert into @.log values (-1)")
        waiting = other.start_command("mkgen build --select total")
        assert "waiting for another run" in waiting.stdout.readline()
    assert waiting.wait(timeout=240) == 0
    waiting.stdout.close()

    assert "copied" in project.run_make().built_nodes
    assert project.fetch_rows("copied") == project.fetch_rows("events")
    assert project.fetch_rows("total") == [(len(project.fetch_rows("log")),)]


@on_shared_catalogs
def test_parallel_build_commits_beside_a_busy_writer(project):
    for index in range(12):
        config = {"materialized": "incremental", "unique_key": "id"} if index % 2 else {}
        project.write_model(f"m{index}", f"select * from {EVENTS}", **config)
        project.write_properties(f"m{index}", columns=[{"name": "id", "data_tests": ["unique"]}])
    project.run_make("m0")
    finished, rng = threading.Event(), random.Random(1)

    def insert_rows():
        with project.connect() as connection:
            connection.execute("create table main.noise (n int)")
            while not finished.wait(rng.uniform(0, 0.5)):
                connection.execute("insert into main.noise values (1)")

    with concurrent.futures.ThreadPoolExecutor() as executor:
        writer = executor.submit(insert_rows)
        try:
            assert len(project.run_make("-j12").built_nodes) == 11
            project.execute_sql("insert into @.events values (20)")
            assert len(project.run_make("-j12").built_nodes) == 12
            assert "nothing to do" in project.run_make("-j12").output
        finally:
            finished.set()
        writer.result()


def test_postgres_path_names_the_lake_and_hides_its_password(shop, get_profile_output):
    server = get_profile_output("postgres")
    login = " ".join(
        f"{key}={server[key]}" for key in ("password", "user", "port", "dbname", "host")
    )
    path = f"ducklake:postgres:{login}"
    shop.output = {key: shop.output[key] for key in ("type", "config_options", "schema")}
    shop.write_profile(path=path)
    shop.write_model("one", "select '{{ this.database }}' as name")
    outputs = [shop.run_command("mkgen why").output]
    connect_lake(path, "lake", f"(data_path '{shop.root}/files', override_data_path)").close()

    outputs += [shop.run_command(f"mkgen {name}").output for name in ("build", "show one", "debug")]
    shop.write_profile(path=f"{path} sslmode=require")
    outputs.append(shop.run_command("mkgen build", ok=False).output)

    assert "one will run" in outputs[0]
    assert "postgres" in outputs[2]
    files = [file for file in (shop.root / "target").rglob("*") if file.is_file()]
    for content in (*map(str.encode, outputs), *(file.read_bytes() for file in files)):
        assert server["password"].encode() not in content
