"""Each option and variable of dbt 1.12 is supported, has no effect on results, or is an error."""

import json
import os
import subprocess

import pytest
from support.dbt_options import ALL_COMMANDS, REJECTED, SUPPORTED, WITHOUT_EFFECT
from support.project import PROJECT, REPOSITORY

from mkgen.cli import commands, run
from mkgen.cli.options.flags import SELECTABLE_TYPES, enter_project, resolve_resource_types

POSITIONALS = {"source": ["freshness"], "init": ["name"]}
VARIABLE_OPTIONS = [option for option in SUPPORTED if option.has_variable]
DBT_PYTHON = REPOSITORY / ".cache/dbt1/bin/python"
LIST_DBT_OPTIONS = """
import json
from dbt.cli.main import cli

def list_options(name, command):
    for option in command.params:
        yield name, option.opts + option.secondary_opts
    for child in getattr(command, "commands", {}).values():
        yield from list_options(name, child)

print(json.dumps([row for item in cli.commands.items() for row in list_options(*item)]))
"""


def get_name(option):
    return option.name


def parse_arguments(command, arguments=""):
    argv = [*POSITIONALS.get(command, []), *arguments.split()]
    return commands.get_parser(command).parse_arguments(argv)


@pytest.fixture(autouse=True)
def isolated_environment(shop, monkeypatch):
    """Parsing may set NO_COLOR and change the working directory."""
    monkeypatch.chdir(shop.root)
    monkeypatch.setenv("NO_COLOR", "")
    for name in [name for name in os.environ if name.startswith(("DBT_", "MKGEN_"))]:
        monkeypatch.delenv(name)


@pytest.mark.skipif(not DBT_PYTHON.exists(), reason="dbt 1.12 is not installed in .cache/dbt1")
def test_every_dbt_option_is_classified():
    environment = {"DO_NOT_TRACK": "1"}
    output = subprocess.check_output([DBT_PYTHON, "-c", LIST_DBT_OPTIONS], env=environment)
    classified_options = {
        (command, option.name)
        for option in SUPPORTED + WITHOUT_EFFECT + REJECTED
        for command in option.commands.split()
    }
    classified_options |= {(command, "--version") for command in ALL_COMMANDS.split()}
    problems = []
    for command, names in json.loads(output):
        # Positional arguments, aliases, `clone`, and options that dbt itself rejects.
        if command in ("list", "clone") or names[0].startswith(("--deprecated", "macro", "pro")):
            continue
        accepted_options = commands.get_parser(command)._option_string_actions
        if not any((command, name) in classified_options for name in names):
            problems.append(f"{command} {names} is not listed")
        problems += [
            f"{command} does not accept {name}" for name in names if name not in accepted_options
        ]
    assert problems == []


@pytest.mark.parametrize("option", SUPPORTED, ids=get_name)
def test_supported_option_is_parsed(option):
    for command in option.commands.split():
        assert parse_arguments(command, option.arguments) != parse_arguments(command), command


@pytest.mark.parametrize("prefix", ["DBT_ENGINE_", "DBT_"])
@pytest.mark.parametrize("option", VARIABLE_OPTIONS, ids=get_name)
def test_variable_is_equivalent_to_its_option(shop, monkeypatch, option, prefix):
    def resolve_arguments(arguments):
        monkeypatch.chdir(shop.root)
        args = parse_arguments(option.commands.split()[0], arguments)
        resolved = vars(args) | enter_project(args).options._asdict()
        for key in ("resource_types", "exclude_resource_types"):
            if key in resolved:
                resolved[key] = resolve_resource_types(args, SELECTABLE_TYPES, SELECTABLE_TYPES)
        return resolved

    shop.write_files({"shop/dbt_project.yml": PROJECT})
    # The variable for --profiles-dir is resolved here only if the project is elsewhere.
    common_arguments = "--project-dir shop" if option.name == "--profiles-dir" else ""
    expected = resolve_arguments(f"{option.arguments} {common_arguments}")
    ((name, value),) = option.variable.items()
    monkeypatch.setenv(name.replace("DBT_ENGINE_", prefix), value)
    assert resolve_arguments(common_arguments) == expected


@pytest.mark.parametrize(
    ("variable", "key"),
    [
        ("DBT_DEFER_TO_STATE", "defer"),
        ("DBT_FAVOR_STATE_MODE", "favor_state"),
        ("DBT_ARTIFACT_STATE_PATH", "state"),
    ],
)
def test_deprecated_variable_is_read(monkeypatch, variable, key):
    monkeypatch.setenv(variable, "1")
    assert getattr(parse_arguments("build"), key)


@pytest.mark.parametrize("option", WITHOUT_EFFECT, ids=get_name)
def test_option_without_effect_is_accepted_before_or_after_the_command(option):
    for command in option.commands.split():
        parse_arguments(command, option.arguments)
    if option.commands == ALL_COMMANDS:
        argv = option.arguments.split()
        assert commands.split_command([*argv, "build"]) == ("build", argv)


def test_options_without_effect_leave_a_build_unchanged(shop):
    shop.write_files({"seeds/numbers.csv": "n\n1\n"})
    shop.write_model("m", "from {{ ref('numbers') }}")
    options = [option for option in WITHOUT_EFFECT if "build" in option.commands.split()]
    variables = dict(item for option in options for item in option.variable.items())
    arguments = " ".join(option.arguments for option in options)
    assert shop.run_command(f"mkgen build {arguments}", env=variables).built_nodes == {
        "numbers",
        "m",
    }
    assert shop.query_rows("from m") == [(1,)]
    assert shop.run_command("mkgen build").built_nodes == set()


@pytest.mark.parametrize("option", REJECTED, ids=get_name)
def test_rejected_option_is_an_error_with_a_hint(monkeypatch, capsys, option):
    def check_rejected(command, argv):
        assert run([command, *POSITIONALS.get(command, []), *argv]) == 2
        assert "is not supported\nhint: " in capsys.readouterr().err

    for command in option.commands.split():
        check_rejected(command, option.arguments.split())
    if option.has_variable:
        monkeypatch.setenv(*option.variable.popitem())
        check_rejected("build", [])


def test_invalid_indirect_selection_variable_is_an_error(shop):
    output = shop.run_command("mkgen ls", ok=False, env={"DBT_INDIRECT_SELECTION": "all"}).output
    assert "must be one of eager" in output


def test_build_detects_writes_of_a_sql_operation(shop):
    shop.write_model("m", "select 1 as n")
    shop.run_command("mkgen build")
    result = shop.run_command("""mkgen run-operation --sql "update {{ ref('m') }} set n = 2" """)
    assert result.statuses == {"sql_operation.shop.inline_query": "success"}
    assert shop.query_rows("from m") == [(2,)]
    assert shop.run_command("mkgen build").built_nodes == {"m"}


def test_failed_sql_operation_is_rolled_back_and_can_be_retried(shop):
    shop.run_command("""mkgen run-operation --sql "create table log as select '{#' as text" """)
    shop.run_command("mkgen run-operation --sql 'insert into log select 1; from later'", ok=False)
    assert shop.query_rows("from log") == [("{#",)]
    shop.query_rows("create table later (n int)", write=True)
    shop.run_command("mkgen retry")
    assert shop.query_rows("from log") == [("{#",), ("1",)]


@pytest.mark.parametrize("arguments", ["", "m --sql select", "--sql select --args '{a: 1}'"])
def test_run_operation_requires_either_a_macro_or_sql(shop, arguments):
    assert shop.run_command(f"mkgen run-operation {arguments}", ok=False).exit_code == 2


def test_quiet_prints_warnings_and_no_progress(shop):
    shop.query_rows("create table events as select timestamp '2020-01-01' as loaded", write=True)
    freshness = "{warn_after: {count: 1, period: day}}"
    table = f"{{name: events, config: {{loaded_at_field: loaded, freshness: {freshness}}}}}"
    shop.write_files({"models/sources.yml": f"sources: [{{name: main, tables: [{table}]}}]"})
    assert "WARN" in shop.run_command("mkgen source freshness --quiet").output
    assert "matches no enabled node" in shop.run_command("mkgen ls --quiet -s missing").output
    assert shop.run_command("mkgen parse --quiet && mkgen report --quiet").output == ""
