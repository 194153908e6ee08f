"""`mkgen deps` against a hub on the loopback address and git repositories on disk."""

import base64
import os
import threading
from pathlib import Path

import jinja2
import pytest
import yaml
from support.package_hub import FakeHub, commit_files, create_tarball, write_files

from mkgen import errors
from mkgen.errors import MkgenError
from mkgen.packages import archive, http, install_packages

TOKEN = "{{ env_var('DBT_ENV_SECRET_TOKEN') }}"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DBT_PACKAGE_HUB_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DBT_ENV_SECRET_TOKEN", "hunter2")
        monkeypatch.setattr(errors, "_secrets", {"hunter2"})
        monkeypatch.setattr(http, "RETRY_DELAY_SECONDS", (0, 0))
        yield server
        server.shutdown()


def render_value(value):
    if isinstance(value, dict):
        return {key: render_value(item) for key, item in value.items()}
    return jinja2.Template(value).render(env_var=os.getenv) if isinstance(value, str) else value


def run_deps(*packages, install_path="dbt_packages", **options):
    output = []
    install_packages(
        list(packages),
        install_path=install_path,
        render=render_value,
        log=output.append,
        warn=lambda message: output.append(f"warning: {message}"),
        **options,
    )
    return "\n".join(output)


def get_error_message(*packages, **options):
    with pytest.raises(MkgenError) as exception_info:
        run_deps(*packages, **options)
    return str(exception_info.value)


def get_installed_versions():
    return {
        path.name: (path / "version.txt").read_text() for path in Path("dbt_packages").iterdir()
    }


def read_lock_file():
    return yaml.safe_load(Path("package-lock.yml").read_text())


def create_entry(name, version, **extra_keys):
    return {"package": f"acme/{name}", "version": version, **extra_keys}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (create_entry("utils", "1.2.0"), "1.2.0"),
        (create_entry("utils", [">=1.0.0", "<2.0.0"]), "1.10.0"),
        (create_entry("utils", ">=1.0.0, <1.10.0"), "1.2.0"),
        (create_entry("utils", ">=1.0.0"), "1.10.0"),
        (create_entry("utils", ">=1.0.0", install_prerelease=True), "2.0.0-rc.10"),
        (create_entry("utils", "2.0.0-rc.2"), "2.0.0-rc.2"),
    ],
)
def test_newest_matching_version_is_selected(hub, entry, expected):
    for version in ("1.10.0", "1.2.0", "2.0.0-rc.10", "2.0.0-rc.2"):
        hub.publish_release("utils", version, dbt_range=[">=1.3.0", "<3.0.0"])
    hub.publish_release("utils", "3.0.0", dbt_range=[">=2.0.0"])
    run_deps(entry)
    assert get_installed_versions() == {"utils": expected}


def test_transitive_dependency_is_installed_and_may_lower_a_version(hub):
    hub.publish_release("dates", "1.0.0", [create_entry("audit", "1.0.0")])
    hub.publish_release("utils", "1.0.0")
    hub.publish_release("utils", "2.0.0")
    hub.publish_release(
        "audit", "1.0.0", [create_entry("utils", "<2.0.0"), create_entry("dates", "1.0.0")]
    )
    run_deps(create_entry("utils", ">=1.0.0"), create_entry("audit", "1.0.0"))
    assert get_installed_versions() == {"utils": "1.0.0", "audit": "1.0.0", "dates": "1.0.0"}

    message = get_error_message(create_entry("utils", "2.0.0"), create_entry("audit", "1.0.0"))
    assert "no version matches 2.0.0 (the project) and <2.0.0 (audit)" in message


def test_lock_file_applies_until_upgrade_or_entry_change(hub):
    hub.publish_release("utils", "1.0.0")
    run_deps(create_entry("utils", ">=1.0.0"), lock_only=True)
    assert os.listdir() == ["package-lock.yml"]

    hub.publish_release("utils", "1.1.0")
    run_deps(create_entry("utils", ">=1.0.0"))
    assert get_installed_versions() == {"utils": "1.0.0"}
    run_deps(create_entry("utils", ">=1.0.0"), upgrade=True)
    assert get_installed_versions() == {"utils": "1.1.0"}
    run_deps(create_entry("utils", "1.0.0"))
    assert read_lock_file()["packages"] == [
        {"name": "utils", "package": "acme/utils", "version": "1.0.0"}
    ]


def test_lock_file_hash_matches_dbt(hub):
    hub.publish_release("utils", "1.0.0")
    commit_files("../tools", {"dbt_project.yml": "name: tools"})
    write_files("../near", {"dbt_project.yml": "name: near"})
    run_deps(
        create_entry("utils", [">=1.0.0", "<2.0.0"]),
        {"git": "../tools"},
        {"local": "{{ '../near' }}"},
    )
    assert read_lock_file()["sha1_hash"] == "76f132075f3967cc036ee775772349ec0894b839"


def test_renamed_package_is_installed_with_a_warning(hub):
    hub.publish_release("utils", "1.0.0", redirectnamespace="apex")
    assert "acme/utils is renamed to apex/utils" in run_deps(create_entry("utils", "1.0.0"))
    assert get_installed_versions() == {"utils": "1.0.0"}


def test_transient_server_error_is_retried(hub):
    hub.publish_release("utils", "1.0.0")
    hub.responses["/utils-1.0.0.tar.gz"] = [
        503,
        hub.responses["/utils-1.0.0.tar.gz"],
    ]
    run_deps(create_entry("utils", "1.0.0"))
    assert get_installed_versions() == {"utils": "1.0.0"}


def test_failed_download_leaves_packages_and_lock_file_unchanged(hub):
    for name in ("utils", "audit"):
        hub.publish_release(name, "1.0.0")
        hub.publish_release(name, "2.0.0")
    run_deps(create_entry("utils", "1.0.0"), create_entry("audit", "1.0.0"))
    original_lock = read_lock_file()
    hub.responses["/audit-2.0.0.tar.gz"] = hub.responses["/audit-2.0.0.tar.gz"][:-20]

    assert "not a valid .tar.gz" in get_error_message(
        create_entry("utils", "2.0.0"), create_entry("audit", "2.0.0")
    )
    assert (get_installed_versions(), read_lock_file()) == (
        {"utils": "1.0.0", "audit": "1.0.0"},
        original_lock,
    )


def test_unlisted_package_is_removed_and_other_files_are_preserved(hub):
    hub.publish_release("utils", "1.0.0")
    run_deps(create_entry("utils", "1.0.0"))
    write_files("dbt_packages", {"notes/todo.txt": ""})
    assert "removed utils" in run_deps()
    assert os.listdir("dbt_packages") == ["notes"]


def test_git_revisions_are_pinned_to_commits():
    first_commit = commit_files(
        "../tools", {"pkg/dbt_project.yml": "name: tools", "pkg/version.txt": "1"}, "v1"
    )
    commit_files("../tools", {"pkg/version.txt": "2"})
    entry = {"git": "../tools", "subdirectory": "pkg"}

    for revision in ("v1", first_commit):
        run_deps(entry | {"revision": revision})
        assert get_installed_versions() == {"tools": "1"}
        assert read_lock_file()["packages"] == [entry | {"revision": first_commit, "name": "tools"}]

    assert "follows HEAD" in run_deps(entry)
    commit_files("../tools", {"pkg/version.txt": "3"})
    run_deps(entry)
    assert get_installed_versions() == {"tools": "2"}
    assert "couldn't find remote ref v9" in get_error_message(entry | {"revision": "v9"})
    assert "outside the repository" in get_error_message(entry | {"subdirectory": ".."})
    assert "conflicting revisions v1" in get_error_message(
        entry | {"revision": "v1"}, entry | {"revision": "main"}
    )


def test_local_packages_are_symlinked_with_their_dependencies(hub):
    hub.publish_release("utils", "1.0.0")
    package_list = yaml.dump({"packages": [{"local": "../b"}, create_entry("utils", "1.0.0")]})
    write_files(
        "lib/a", {"dbt_project.yml": "name: a", "version.txt": "a", "packages.yml": package_list}
    )
    write_files("lib/b", {"dbt_project.yml": "name: b", "version.txt": "old"})
    run_deps({"local": "lib/a"})
    run_deps({"local": "lib/a"})
    write_files("lib/b", {"version.txt": "new"})
    assert get_installed_versions() == {"a": "a", "b": "new", "utils": "1.0.0"}


def test_local_package_in_install_path_is_preserved():
    write_files("dbt_packages/a", {"dbt_project.yml": "name: a", "version.txt": "1"})
    write_files("dbt_packages/mine", {"dbt_project.yml": "name: b", "version.txt": "2"})
    run_deps({"local": "dbt_packages/a"}, {"local": "dbt_packages/mine"})
    assert get_installed_versions() == {"a": "1", "b": "2", "mine": "2"}
    assert "contains the project" in get_error_message(
        {"local": "dbt_packages/a"}, install_path=".."
    )


def test_secret_is_sent_only_to_its_server(hub):
    commit_files("../hunter2", {"dbt_project.yml": "name: tools", "version.txt": "1"})
    hub.publish_release("utils", "1.0.0")
    hub.responses["/private"] = "/utils-1.0.0.tar.gz"
    url = hub.url.replace("//", f"//me:{TOKEN}@")

    output = run_deps({"git": f"../{TOKEN}"}, {"tarball": f"{url}/private", "name": "utils"})
    assert get_installed_versions() == {"tools": "1", "utils": "1.0.0"}
    assert [header for _, header in hub.requests] == [
        "Basic " + base64.b64encode(b"me:hunter2").decode(),
        None,
    ]
    output += get_error_message({"git": f"{url}/gone.git"}) + get_error_message(
        {"tarball": f"{url}/gone", "name": "x"}
    )
    file_contents = "".join(path.read_text() for path in Path().rglob("*") if path.is_file())
    assert "hunter2" not in output + file_contents
    assert read_lock_file()["packages"][0]["git"] == f"../{TOKEN}"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"top/../../../../escaped": "x"}, "is outside its directory"),
        ({"top/out": "-> ../../../..", "top/out/escaped": "-> x"}, "is outside its directory"),
        ({"/top/escaped": "x"}, "is outside its directory"),
        ({"top/big": "x" * 200_000}, "extracted size exceeds the limit"),
        ({f"top/{n}": "" for n in range(20)}, "limit of 10 files"),
        ({"other/file": ""}, "must have one top-level directory"),
    ],
)
def test_invalid_archive_is_rejected(hub, monkeypatch, tmp_path, files, message):
    monkeypatch.setattr(archive, "MAX_EXTRACTED_BYTES", 100_000)
    monkeypatch.setattr(archive, "MAX_FILE_COUNT", 10)
    hub.responses["/p"] = create_tarball({"top/dbt_project.yml": "name: p", **files})
    assert message in get_error_message({"tarball": f"{hub.url}/p", "name": "p"})
    assert not list(tmp_path.rglob("escaped"))
    assert get_installed_versions() == {}


def test_escaping_symlinks_are_removed(hub):
    links = {"top/version.txt": "-> dbt_project.yml", "top/out": "-> ../../notes"}
    links["top/absolute"] = f"-> {Path.cwd()}"
    hub.responses["/p"] = create_tarball({"top/dbt_project.yml": "name: p", **links})
    assert "skipped out" in run_deps({"tarball": f"{hub.url}/p", "name": "p"})
    assert sorted(os.listdir("dbt_packages/p")) == ["dbt_project.yml", "version.txt"]


def test_oversized_download_is_rejected(hub, monkeypatch):
    monkeypatch.setattr(http, "MAX_DOWNLOAD_BYTES", 10)
    hub.responses["/p"] = b"x" * 11
    assert "exceeds the limit" in get_error_message({"tarball": f"{hub.url}/p", "name": "p"})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            {"private": "acme/vault", "provider": "x"},
            "acme/vault (required by the project): `provider` must be",
        ),
        ({"package": "acme/utils"}, "`version` is missing"),
        (create_entry("utils", 1.0), "'1.0' is not a version"),
        (create_entry("utils", "9.0.0"), "the newest are 1.0.0"),
        (create_entry("utlis", "1.0.0"), "the hub has no such package"),
        (create_entry("html", "1.0.0"), "not a list of versions"),
        (create_entry("../x", "1.0.0"), "must be OWNER/NAME"),
        ({"git": "../tools", "revison": "v1"}, "the closest name is 'revision'"),
        ({"git": "../tools", "revision": "--all"}, "is not a branch"),
        ({"local": "../missing"}, "dbt_project.yml is missing"),
        ({"tarball": "../p.tar.gz", "name": "p"}, "not a valid http or https URL"),
        ({"pakage": "acme/utils"}, "exactly one of"),
        ("acme/utils", "a list of mappings"),
    ],
)
def test_invalid_entry_error_names_the_cause(hub, entry, message):
    hub.publish_release("utils", "1.0.0")
    hub.responses["/api/v1/acme/html.json"] = b"<html>"
    assert message in get_error_message(entry)


def test_package_names_must_be_unique_directory_names(hub):
    hub.publish_release("utils", "1.0.0")
    tarball = {"tarball": f"{hub.url}/utils-1.0.0.tar.gz"}
    assert "one source only" in get_error_message(
        create_entry("utils", "1.0.0"), tarball | {"name": "utils"}
    )
    assert "not a valid package name" in get_error_message(tarball | {"name": "../models"})
