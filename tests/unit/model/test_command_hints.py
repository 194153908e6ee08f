"""A suggested command acts on the same project and target as the run that printed it."""

import re

import pytest

from mkgen.model.command_hints import format_build_command, format_mkgen_command
from mkgen.model.request import BuildRequest, ProjectOptions

PROD_OPTIONS = ProjectOptions(target="prod", vars="{days: 7}")


@pytest.mark.parametrize(
    ("interface", "arguments", "expected"),
    [
        ("make", {}, "make orders TARGET=prod VARS='{days: 7}'"),
        ("make", {"full_refresh": True}, "make orders FULL_REFRESH=1 TARGET=prod VARS='{days: 7}'"),
        ("make", {"force": True}, "make -B SELECT=orders TARGET=prod VARS='{days: 7}'"),
        ("just", {}, "just TARGET=prod VARS='{days: 7}' build orders"),
        (
            "just",
            {"force": True},
            "mkgen build --select orders --force --target prod --vars '{days: 7}'",
        ),
        ("mkgen", {}, "mkgen build --select +orders --target prod --vars '{days: 7}'"),
    ],
)
def test_build_command_uses_the_interface_of_the_request(interface, arguments, expected):
    request = BuildRequest(PROD_OPTIONS, interface=interface)
    assert format_build_command(request, ["orders"], **arguments) == expected


def test_model_named_like_a_goal_is_selected():
    assert format_build_command(BuildRequest(interface="make"), ["clean"]) == "make SELECT=+clean"


def test_deferred_build_command_keeps_deferring():
    assert format_build_command(
        BuildRequest(ProjectOptions("ci"), defer_state="prod state"), ["b"]
    ) == ("mkgen build --select b --defer --state 'prod state' --target ci")


def test_target_and_profile_from_the_environment_are_kept(monkeypatch):
    monkeypatch.setenv("DBT_TARGET", "ci")
    monkeypatch.setenv("DBT_PROFILE", "other")
    assert format_build_command(BuildRequest(interface="make")) == (
        "DBT_ENGINE_PROFILE=other make TARGET=ci"
    )


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("{db_password: hunter2, days: 7}", '{db_password: "*****", days: 7}'),
        ('{"api_key": "a,\\"}b", "days": 7}', '{"api_key": "*****", "days": 7}'),
        ("db_password: hunter2, more", "*****"),
        ("{secret: [a, b]}", "*****"),
        (
            "{passphrase: a, db_pwd: b, token: c}",
            '{passphrase: "*****", db_pwd: "*****", token: c}',
        ),
    ],
)
def test_credentials_in_vars_are_masked(variables, expected):
    command = format_mkgen_command(BuildRequest(ProjectOptions(vars=variables)), "why")
    assert command == f"mkgen why --vars '{expected}'"


def extract_command(output):
    return re.search(r"run `([^`]+)`", output)[1]


def test_hint_of_show_builds_the_same_project_and_target(shop):
    shop.write_files({"config files/profiles.yml": (shop.root / "profiles.yml").read_text()})
    shop.write_files({"profiles.yml": None})
    shop.write_model("orders", "select {{ var('id') }} as id")
    options = "--project-dir .. --profiles-dir . -t prod --vars '{id: 7}'"
    output = shop.run_command(f"cd 'config files' && mkgen show orders {options}", ok=False).output
    shop.run_command(f"cd 'config files' && {extract_command(output)}")
    assert shop.query_rows("from orders", "prod.duckdb") == [(7,)]


def test_hint_does_not_select_a_directory_named_like_the_model(shop):
    shop.write_model("orders", "select 1 as id")
    shop.write_model("orders/returns", "select 1 as id")
    output = shop.run_command("mkgen show orders", ok=False).output
    assert shop.run_command(extract_command(output)).built_nodes == {"orders"}


@pytest.mark.parametrize(
    ("generate_command", "command"),
    [
        ("mkgen -o dbt.mk", "make -C .. -f dbt.mk TARGET=prod FULL_REFRESH=1"),
        ("mkgen --format just -o dbt.just", "just -f ../dbt.just TARGET=prod FULL_REFRESH=1"),
    ],
)
def test_hint_keeps_the_directory_and_the_build_file(shop, generate_command, command):
    shop.write_model("orders", "select 1 as id")
    output = shop.run_command(f"{generate_command} && cd models && {command}", ok=False).output
    shop.run_command(f"cd models && {extract_command(output).replace('NAME', 'orders')}")
    assert shop.query_rows("from orders", "prod.duckdb") == [(1,)]


def test_diff_suggests_no_build_of_the_compared_target(shop):
    shop.write_model("orders", "select 1 as id")
    shop.run_command("mkgen build --target prod")
    shop.write_model("orders", "select 2 as id")
    shop.write_model("added", "select 1 as id")
    shop.run_command("mkgen build")
    stale_output = shop.run_command("mkgen diff orders --against prod").output
    missing_output = shop.run_command("mkgen diff added --against prod", ok=False).output
    assert "may be stale" in stale_output and "is not built" in missing_output
    assert "`" not in stale_output + missing_output
