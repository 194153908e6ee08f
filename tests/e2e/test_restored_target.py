"""Nothing restored into `target/` runs code, fails a build, or changes a result."""

import os
import pickle
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from mkgen.cache.files import CACHE_DIRECTORY, read_cache, save_cache

WARNING_TEST = "{{ config(severity='warn') }} from {{ ref('orders') }}"


def write_orders(shop, value):
    shop.write_model("orders", f"{{% set value = {value} %}} select {{{{ value }}}} as id")


@pytest.fixture
def built_project(shop):
    """A built project with every kind of cache, a stamp, and a file of failing rows."""
    write_orders(shop, 1)
    shop.write_model("totals", "select sum(id) as total from {{ ref('orders') }}")
    shop.write_files({"tests/warns.sql": WARNING_TEST, ".env": "REGION=north\n"})
    shop.write_files({"local.mk": "export.txt: totals\n\techo exported >> $@\n"})
    shop.run_make("all export.txt")
    shop.run_make()
    return shop


@pytest.fixture
def external_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def list_files(shop):
    return [path for path in (shop.root / "target").rglob("*") if path.is_file()]


def assert_edit_is_built(shop, value=2):
    write_orders(shop, value)
    assert shop.run_make("all export.txt").built_nodes == {"orders", "totals"}
    assert shop.query_rows("from totals") == [(value,)]
    assert "nothing to do" in shop.run_make().output


def replace_with_directory(path, external_directory):
    path.unlink()
    (path / "inner").mkdir(parents=True)


def replace_with_fifo(path, external_directory):
    path.unlink()
    if CACHE_DIRECTORY in str(path):  # `run_make` reads run_results.json
        os.mkfifo(path)


def replace_with_dangling_link(path, external_directory):
    path.unlink()
    path.symlink_to(external_directory / path.name)


def truncate_file(path, external_directory):
    os.truncate(path, path.stat().st_size // 2)


def overwrite_middle(path, external_directory):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + b"x" * 40 + content[middle + 40 :])


@pytest.mark.parametrize(
    "corrupt_file",
    [
        truncate_file,
        overwrite_middle,
        replace_with_directory,
        replace_with_fifo,
        replace_with_dangling_link,
    ],
)
def test_damaged_files_do_not_affect_a_build(built_project, external_directory, corrupt_file):
    (built_project.root / CACHE_DIRECTORY / "lock").touch()
    for path in list_files(built_project):
        if path.name != "run_results.json":
            corrupt_file(path, external_directory)
    assert built_project.run_make().built_nodes == set()
    assert_edit_is_built(built_project)
    assert list(external_directory.iterdir()) == []


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("pattern", ["mkgen", "mkgen/*/", "mkgen/targets/*", "mkgen/targets/*/*/"])
def test_file_or_link_in_place_of_a_directory_is_replaced(
    built_project, external_directory, pattern, is_link
):
    for path in list((built_project.root / "target").glob(pattern)):
        shutil.rmtree(path)
        path.symlink_to(external_directory) if is_link else path.touch()
    assert_edit_is_built(built_project)
    assert list(external_directory.iterdir()) == []


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_failing_rows_are_not_written_through_a_link(
    built_project, external_directory, create_link
):
    built_project.run_command("mkgen report")
    (external_directory / "notes").write_text("unchanged")
    paths = list((built_project.root / "target").rglob("*.csv"))
    assert len(paths) == 2
    for path in paths:
        path.unlink()
        create_link(external_directory / "notes", path)
    assert_edit_is_built(built_project)
    built_project.run_command("mkgen report")
    assert (external_directory / "notes").read_text() == "unchanged"


@pytest.mark.parametrize("target_path", ["target", "artifacts"])
def test_artifacts_are_not_written_through_a_link(shop, target_path):
    write_orders(shop, 1)
    source = (shop.root / "models/orders.sql").read_text()
    shop.write_files({f"{target_path}/manifest.json/notes": "kept"})
    (shop.root / target_path / "compiled").mkdir()
    (shop.root / target_path / "compiled/shop").symlink_to(shop.root)
    shop.run_command(f"mkgen compile --target-path {target_path}")
    assert (shop.root / "models/orders.sql").read_text() == source
    assert "select 1" in (shop.root / target_path / "compiled/shop/models/orders.sql").read_text()
    assert (shop.root / target_path / "manifest.json").is_file()
    assert [p.read_text() for p in (shop.root / target_path).glob("*/notes")] == ["kept"]


def test_target_directory_itself_may_be_a_link(shop, external_directory):
    (shop.root / "target").symlink_to(external_directory)
    write_orders(shop, 1)
    assert shop.run_make().built_nodes == {"orders"}
    assert (external_directory / "mkgen/parse-cache").is_file()


class CreatesDirectory:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_foreign_pickle_is_not_loaded(built_project):
    foreign_pickle = pickle.dumps(CreatesDirectory())
    with (
        closing(
            sqlite3.connect(built_project.root / CACHE_DIRECTORY / "parse-cache")
        ) as connection,
        connection,
    ):
        assert connection.execute("update memo set value = ?", [foreign_pickle]).rowcount
    for name in ("plans/default", "targets/dev/build-cache"):
        (built_project.root / CACHE_DIRECTORY / name).write_bytes(foreign_pickle)
    assert_edit_is_built(built_project)
    assert not (built_project.root / "unpickled").exists()


@pytest.mark.parametrize(
    "script",
    [
        "update memo set value = 7",
        "drop table memo; create table memo (other)",
        "drop table memo; create view memo as with recursive r (n) as"
        " (select 1 union all select n + 1 from r) select n as key, n as value from r",
    ],
)
def test_parse_cache_with_unexpected_content_is_replaced(built_project, script):
    with closing(
        sqlite3.connect(built_project.root / CACHE_DIRECTORY / "parse-cache")
    ) as connection:
        connection.executescript(script)
    assert_edit_is_built(built_project)
    with closing(
        sqlite3.connect(built_project.root / CACHE_DIRECTORY / "parse-cache")
    ) as connection:
        assert connection.execute("select 1 from memo where typeof(value) = 'blob'").fetchone()


def test_cache_is_valid_only_unmodified_and_at_its_own_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_cache(f"{CACHE_DIRECTORY}/first", b"content")
    assert read_cache(f"{CACHE_DIRECTORY}/first") == b"content"
    shutil.copy(f"{CACHE_DIRECTORY}/first", f"{CACHE_DIRECTORY}/second")
    assert read_cache(f"{CACHE_DIRECTORY}/second") is None
    message = (tmp_path / CACHE_DIRECTORY / "first").read_bytes()
    (tmp_path / CACHE_DIRECTORY / "first").write_bytes(message[:-1] + bytes([message[-1] ^ 1]))
    assert read_cache(f"{CACHE_DIRECTORY}/first") is None


@pytest.mark.parametrize("is_writable", [True, False])
def test_another_key_discards_caches_but_rebuilds_nothing(
    built_project, external_directory, is_writable
):
    (external_directory / "file").touch()
    environment = {"XDG_STATE_HOME": str(external_directory / ("state" if is_writable else "file"))}
    plan = (built_project.root / CACHE_DIRECTORY / "plans/default").read_bytes()
    assert built_project.run_make("all export.txt", env=environment).built_nodes == set()
    assert (built_project.root / CACHE_DIRECTORY / "plans/default").read_bytes() != plan
    assert (built_project.root / "export.txt").read_text() == "exported\n"


@pytest.mark.parametrize(("content", "mode"), [(b"short", 0o600), (b"k" * 32, 0o644)])
def test_truncated_or_public_key_is_replaced(shop, external_directory, content, mode):
    key_path = external_directory / "mkgen/cache-key"
    key_path.parent.mkdir()
    key_path.write_bytes(content)
    key_path.chmod(mode)
    shop.run_command("mkgen parse", env={"XDG_STATE_HOME": str(external_directory)})
    assert key_path.read_bytes() != content
    assert (key_path.stat().st_size, stat.S_IMODE(key_path.stat().st_mode)) == (32, 0o600)
