"""`.env` and the `DBT_ENGINE_*` variables, resolved as dbt resolves them."""

import os
import signal
import sys

import pytest
from support.project import PROFILE

REGION_SQL = "select '{{ env_var('REGION', 'none') }}' as region"


def test_dotenv_is_a_build_input_with_lower_precedence_than_the_environment(shop):
    shop.write_model("regions", REGION_SQL)
    for content, variables, expected in [
        (None, {}, "none"),
        ("REGION=north\n", {}, "north"),
        ("REGION=south\n", {}, "south"),
        ("REGION=south\n", {"REGION": "west"}, "west"),
        ("SIDE=south\nREGION=${SIDE}-1\n", {"SIDE": "east"}, "east-1"),
        ("SIDE=south\nREGION=${SIDE}-1\n", {}, "south-1"),
        ("\ufeffexport REGION='far north' # comment\r\n\r\n".encode(), {}, "far north"),
        ("REGION=south\n", {"PYTHON_DOTENV_DISABLED": "1"}, "none"),
    ]:
        shop.write_files({".env": content} if content else {})
        shop.run_make(env=variables)
        assert shop.query_rows("from regions") == [(expected,)]


def test_nearest_dotenv_file_is_used(shop):
    shop.write_model("regions", REGION_SQL)
    shop.write_files(
        {".env": "REGION=north\n", "models/.env/pyvenv.cfg": "", "notes/.env": "REGION=sub"}
    )
    for directory, expected in [("models", "north"), ("notes", "sub")]:
        shop.run_command(f"cd {directory} && mkgen build")
        assert shop.query_rows("from regions") == [(expected,)]


def test_dotenv_sets_options_and_secrets(shop):
    shop.write_files({".env": "DBT_ENGINE_TARGET=prod\nDBT_ENV_SECRET_KEY=tiger-lily\n"})
    shop.write_model("orders", "select ('tiger' || '-lily')::int as id")
    assert "'*****'" in shop.run_make(ok=False).output
    assert [path.name for path in shop.root.glob("*.duckdb")] == ["prod.duckdb"]


def test_invalid_dotenv_line_is_reported_without_its_content(shop):
    shop.write_model("regions", REGION_SQL)
    shop.write_files({".env": "REGION=north\n\npassword hunter2\n"})
    for _ in range(2):
        output = shop.run_make().output
        assert ".env:3: ignored" in output and "hunter2" not in output
    assert shop.query_rows("from regions") == [("north",)]
    shop.write_files({".env": "REGION=north\n".encode("utf-16")})
    assert ".env: is not in the UTF-8 encoding" in shop.run_make(ok=False).output


def test_noop_run_does_not_import_dotenv(shop):
    shop.write_model("regions", REGION_SQL)
    shop.write_files({".env": "REGION=north\n"})
    shop.run_make()
    output = shop.run_make(f"MKGEN='{sys.executable} -X importtime -m mkgen'").output
    assert (
        "nothing to do" in output
        and "mkgen.cache.input_snapshot" in output
        and "dotenv" not in output
    )


def test_watch_rebuilds_when_dotenv_changes(shop):
    shop.write_model("regions", REGION_SQL)
    shop.write_files({".env": "REGION=north\n"})
    with shop.start_command("exec timeout 120 mkgen watch") as process:
        try:
            for expected, next_region in [("north", "south"), ("south", None)]:
                assert any("watching for changes" in line for line in process.stdout)
                assert shop.query_rows("from regions") == [(expected,)]
                shop.write_files({".env": f"REGION={next_region}\n"} if next_region else {})
        finally:
            os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        ("", {"DBT_ENGINE_TARGET": "prod", "DBT_TARGET": "dev"}, "prod"),
        ("", {"DBT_ENGINE_TARGET": "", "DBT_TARGET": "prod"}, "prod"),
        ("TARGET=dev", {"DBT_ENGINE_TARGET": "prod"}, "shop"),
        ("", {"DBT_ENGINE_PROFILE": "other", "DBT_PROFILE": "shop"}, "other"),
        ("", {"DBT_ENGINE_PROFILES_DIR": "config", "DBT_PROFILES_DIR": "."}, "config"),
    ],
)
def test_engine_variable_takes_precedence_over_the_legacy_name(
    shop, arguments, variables, expected
):
    other_profile = PROFILE.replace("shop", "other")
    shop.write_files({"profiles.yml": PROFILE + other_profile})
    shop.write_files({"config/profiles.yml": PROFILE.replace("shop.duckdb", "config.duckdb")})
    shop.write_model("orders", "select 1 as id")
    shop.run_make()
    shop.write_model("orders", "select 2 as id")
    shop.run_make(arguments, env=variables)
    assert shop.query_rows("from orders", f"{expected}.duckdb") == [(2,)]


def test_engine_and_legacy_variables_have_the_same_value(shop):
    sql = "select '{{ env_var('DBT_TARGET_PATH') }}', '{{ env_var('DBT_ENGINE_TARGET') }}'"
    shop.write_model("options", sql)
    shop.run_command(
        "mkgen build", env={"DBT_ENGINE_TARGET_PATH": "artifacts", "DBT_TARGET": "dev"}
    )
    assert shop.query_rows("from options") == [("artifacts", "dev")]
    assert (shop.root / "artifacts/manifest.json").exists()
