"""A secret is used where it is needed, and no part or digest of it is printed or stored."""

import hashlib
import json
import subprocess
import sys
from urllib.parse import quote

import pytest
from support.project import build_environment

from mkgen.engines.duckdb.profile import generate_setup_statements
from mkgen.errors import MkgenError
from mkgen.model.request import ProjectOptions
from mkgen.planning.loaded_project import load_project
from mkgen.util.digests import compute_digest

SECRET = "{{ env_var('DBT_ENV_SECRET_VALUE') }}"


def write_profile(shop, **settings):
    output = {"type": "duckdb", "path": "shop.duckdb"} | settings
    shop.write_files({"profiles.yml": json.dumps({"shop": {"outputs": {"default": output}}})})


def find_files_containing(shop, text):
    paths = [path for path in (shop.root / "target").rglob("*") if path.is_file()]
    return [p.name for p in paths if text in p.name or text.encode() in p.read_bytes()]


def test_a_secret_in_external_root_is_the_output_directory(shop):
    write_profile(shop, external_root=f"lake/{SECRET}")
    shop.write_model("orders", "select 1 as id", materialized="external")
    meta = {"external_location": "{{ target.external_root }}/orders.parquet"}
    source = {"name": "lake", "meta": meta, "tables": [{"name": "files"}]}
    shop.write_files({"models/sources.yml": json.dumps({"sources": [source]})})
    for tenant in ("acme-7f3a", "zeta-91bc"):
        run = shop.run_command("mkgen build", env={"DBT_ENV_SECRET_VALUE": tenant})
        assert (shop.root / "lake" / tenant / "orders.parquet").exists()
        assert tenant not in run.output
        assert find_files_containing(shop, tenant) == []
    assert not (shop.root / "lake/*****").exists()


def test_jinja_reads_the_current_value_of_a_secret_target_field(shop):
    write_profile(shop, user=SECRET)
    shop.write_model("owner", "select '{{ target.user }}' as name")
    for user in ("alice-7f3a", "bob-91bc"):
        shop.run_make(env={"DBT_ENV_SECRET_VALUE": user})
        assert shop.query_rows("from owner") == [(user,)]
        assert find_files_containing(shop, user) == []


def test_recorded_digests_exclude_a_secret_target_field(shop, monkeypatch):
    write_profile(shop, user=SECRET)
    shop.write_model("orders", "select 1 as id")
    monkeypatch.chdir(shop.root)
    imports = "from mkgen.planning.loaded_project import ProjectOptions, load_project"
    script = f"{imports}; print(load_project(ProjectOptions()).plan_digest)"
    outputs = {
        shop.run_command(f"python -c '{script}'", env={"DBT_ENV_SECRET_VALUE": user}).output
        for user in ("alice-7f3a", "bob-91bc")
    }
    write_profile(shop, user="*****")
    assert outputs == {f"{load_project(ProjectOptions()).plan_digest}\n"}


def test_a_secret_cannot_name_a_schema_but_may_equal_one(shop):
    shop.write_model("orders", "select 1 as id")
    variables = {"DBT_ENV_SECRET_VALUE": "sales"}
    write_profile(shop, schema=SECRET)
    assert "cannot be named by a secret" in shop.run_command("mkgen run", False, variables).output
    write_profile(shop, schema="sales", password=SECRET)
    shop.run_command("mkgen run", env=variables)
    assert shop.query_rows("from sales.orders") == [(1,)]


@pytest.mark.parametrize(
    "text",
    [
        "dbname=x password='two hunter2' user=visible",
        r"dbname=x password='two\' hunter2' user=visible",
        "attach 'dbname=x password=''two hunter2'' user=visible'",
        "dbname=x password = hunter2 user=visible",
        "dbname=x password=two&hunter2 user=visible",
        "dbname=x password=two;hunter2 user=visible",
        "host=x passwd=hunter2 user=visible",
        "Server=x;PWD={two;hunter2};UID=visible",
        "AccountName=x;AccountKey=two hunter2==;Endpoint=visible",
        "postgres://user:two@hunter2@visible/db",
        "postgres://user:two/hunter2@visible/db",
        "md:db?motherduck_token=hunter2&mode=visible",
        "https://bucket/file?X-Amz-Signature=hunter2&mode=visible",
        "create secret (type s3, secret 'two'' hunter2', region 'visible')",
        "set s3_secret_access_key = 'hunter2' -- visible",
    ],
)
def test_an_error_masks_an_embedded_credential(text):
    output_text = str(MkgenError(text, excerpt=text))
    assert "two" not in output_text and "hunter2" not in output_text
    assert output_text.count("visible") == 2


@pytest.mark.parametrize(
    "text",
    [
        "join users on a.password = b.pasword",
        "attach 'password={{ env_var(\"PW\") }}'",
        "https://host:8080/users/a@b",
    ],
)
def test_an_error_preserves_text_without_a_credential(text):
    assert str(MkgenError(text)) == text


PASSWORD = 'Tiger\'lily "café"@hunter2\\x'


@pytest.mark.parametrize(
    "encoded_secret",
    [
        PASSWORD.replace("'", "''"),
        PASSWORD.lower(),
        repr(PASSWORD),
        json.dumps(PASSWORD),
        quote(PASSWORD, safe=""),
        f"{PASSWORD[:4]}...",
        f"…{PASSWORD[-7:]}",
        'missing "=" after "hunter2"',
    ],
)
def test_an_error_masks_each_encoding_of_a_secret(encoded_secret):
    script = "import sys, mkgen.errors; print(mkgen.errors.MkgenError(sys.argv[1]))"
    output_text = subprocess.check_output(
        [sys.executable, "-c", script, encoded_secret],
        env=build_environment({"DBT_ENV_SECRET_VALUE": PASSWORD}),
        text=True,
    )
    assert "*****" in output_text
    assert [part for part in ("ige", "lily", "caf", "ter2") if part in output_text] == []


@pytest.mark.parametrize("setting", ["password='two hunter2'", "passwd=two&hunter2"])
def test_a_failed_attachment_does_not_print_its_password(shop, setting):
    path = f"missing/dbname=x {setting}"
    write_profile(shop, attach=[{"path": path, "alias": "raw", "read_only": True}])
    shop.write_model("orders", "select 1 as id")
    output = shop.run_command("mkgen build", ok=False).output
    assert "missing/dbname=x" in output and "hunter2" not in output


@pytest.mark.parametrize(
    "value",
    ["!hunter2", "*hunter2", "'a{% hunter2 %}'", "'a{{ b hunter2'", "!!int hunter2"],
)
def test_a_syntax_error_in_a_password_does_not_print_it(shop, value):
    output = f"    default:\n      type: duckdb\n      password: {value}\n"
    shop.write_files({"profiles.yml": f"shop:\n  outputs:\n{output}"})
    output_text = shop.run_command("mkgen parse", ok=False).output
    assert "profiles.yml" in output_text and "hunter2" not in output_text


def test_a_password_variable_in_a_failed_hook_is_masked(shop):
    shop.write_model(
        "orders", "select 1 as id", pre_hook="select '{{ env_var('PGPASSWORD') }}'::int"
    )
    for _ in range(2):  # the second run loads the cached plan
        output = shop.run_command(
            "mkgen build", ok=False, env={"PGPASSWORD": "tiger-lily-42"}
        ).output
        assert "'*****'" in output and "tiger" not in output
    shop.write_model("orders", "select length('{{ env_var('PGPASSWORD') }}') as id")
    shop.run_command("mkgen build", env={"PGPASSWORD": "tiger-lily-42"})
    for text in ("tiger-lily", compute_digest("tiger-lily-42")):
        assert find_files_containing(shop, text) == []


@pytest.mark.parametrize("name", ["DBT_ENV_SECRET_PASSWORD", "PW"])
def test_target_contains_no_password_and_no_digest_of_one(shop, name):
    write_profile(shop, password=f"{{{{ env_var('{name}') }}}}")
    shop.write_files({".env": f"{name}=hunter2\n"})
    shop.write_model("orders", "select length('{{ var('api_key') }}') as id")
    for _ in range(2):
        shop.run_make("VARS='{api_key: tiger-lily-42}'")
    file_hashes = [
        hashlib.sha256((shop.root / file).read_bytes()).hexdigest()
        for file in (".env", "profiles.yml")
    ]
    for text in ("hunter2", "tiger-lily-42", compute_digest("hunter2"), *file_hashes):
        assert find_files_containing(shop, text) == []


def test_a_quote_in_a_duckdb_secret_is_part_of_the_value():
    output = {
        "secrets": [{"type": "s3", "secret": "'abc'"}],
        "attach": [{"path": "a.db", "options": {"data_path": "'lake'", "encryption_key": "k'"}}],
    }
    secret, attachment = generate_setup_statements(output, is_read_only=False)
    assert secret.endswith("secret '''abc''')")
    assert attachment.endswith("(data_path 'lake', encryption_key 'k''')")


def test_the_main_database_may_be_attached_again(shop):
    write_profile(shop, attach=[{"path": "shop.duckdb"}])
    shop.write_model("orders", "select 1 as id")
    assert "orders" in shop.run_command("mkgen why").output
    assert shop.run_make().built_nodes == {"orders"}
    assert shop.run_make().built_nodes == set()
    assert "1" in shop.run_command("mkgen show orders").output
    shop.write_model("orders", "select 2 as id")
    shop.run_make()
    assert shop.query_rows("from orders") == [(2,)]


@pytest.mark.parametrize("file", ["vars.yml", "dbt_project.yml"])
def test_a_password_var_in_a_project_file_is_masked(shop, file):
    existing_text = (shop.root / file).read_text() if file == "dbt_project.yml" else ""
    shop.write_files({file: existing_text + "vars: {shop: {db_password: tiger-lily-42}}"})
    shop.write_model("orders", "select '{{ var('db_password') }}'::int as id")
    for command in ("mkgen build", "mkgen build", "mkgen compile"):
        assert "tiger" not in shop.run_command(command, ok=None).output
        files = [path for path in (shop.root / "target").rglob("*") if path.is_file()]
        assert [path for path in files if b"tiger" in path.read_bytes()] == []
