"""Every command has help text, valid examples, a row in the docs, and shell completion."""

import re
import shlex
import subprocess
import sys

import pytest
from support.project import REPOSITORY, build_environment

from mkgen.cli.commands import COMMANDS, VALUE_OPTIONS, get_parser, split_command
from mkgen.cli.commands.help import get_summary

DOCS = REPOSITORY / "docs"
REDIRECTIONS = (">", ">>", "|")


def iter_mkgen_arguments(text):
    """Yield the arguments of each `mkgen ...` that starts a line or follows `&&`."""
    for line in re.findall(r"^\s*(?:eval \"\$\()?(mkgen .*)", text, re.MULTILINE):
        for part in re.split(r" && ", line.replace(')"', "") if "completion" in line else line):
            words = shlex.split(part, comments=True)
            end = next((index for index, word in enumerate(words) if word in REDIRECTIONS), None)
            if words[0] == "mkgen":
                yield words[1:end]


@pytest.mark.parametrize("name", COMMANDS)
def test_command_has_a_summary_valid_examples_and_docs(name):
    parser = get_parser(name)
    invocations = map(split_command, iter_mkgen_arguments(parser.epilog))
    examples = [argv for command, argv in invocations if command == name]
    assert examples
    for arguments in examples:
        parser.parse_arguments(arguments)
    assert f"| `mkgen {name}` | {get_summary(name)} |" in (DOCS / "commands.md").read_text()
    assert re.search(rf" {name}\b", get_parser("").format_help())


def test_docs_mention_only_existing_commands():
    text = (DOCS / "commands.md").read_text()
    assert re.findall(r"^\| `mkgen ([a-z-]+)`", text, re.MULTILINE) == COMMANDS
    for name, arguments in map(
        split_command, iter_mkgen_arguments((DOCS / "build-servers.md").read_text())
    ):
        get_parser(name).parse_arguments(arguments)


@pytest.mark.parametrize("name", ["", "parse"])
def test_every_global_option_may_precede_the_command(name):
    options = get_parser(name)._option_string_actions
    assert {option for option, action in options.items() if action.nargs != 0} <= VALUE_OPTIONS


def test_help_command_prints_the_overview_or_one_command(shop):
    assert "run-operation" in shop.run_command("mkgen help").output
    assert shop.run_command("mkgen help list").output == shop.run_command("mkgen ls --help").output
    assert "closest name" in shop.run_command("mkgen help biuld", ok=False).output


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("mkgen ru", ["run", "run-operation"]),
        ("mkgen --target test run --full", ["--full-refresh"]),
        ("mkgen build -s +ord", ["+order_lines", "+orders"]),
        ("mkgen ls --exclude orders t", ["tag:daily"]),
        ("mkgen why order_", ["order_lines"]),
        ("mkgen run-operation t", ["truncate_log"]),
        ("mkgen build --indirect-selection c", ["cautious"]),
        ("mkgen help sn", ["snapshot"]),
    ],
)
def test_bash_completion(shop, command_line, expected):
    shop.write_model("orders", "select 1", tags=["daily"])
    shop.write_model("order_lines", "select 1")
    script = f"""
        eval "$(mkgen completion bash)"
        COMP_LINE='{command_line}' COMP_POINT={len(command_line)} COMP_TYPE=9
        $(complete -p mkgen | sed 's/.*-F //') 2>/dev/null
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    shop.write_files(
        {"tab.sh": script, "macros/log.sql": "{% macro truncate_log() %}{% endmacro %}"}
    )
    assert sorted(shop.run_command("bash tab.sh").output.split()) == expected


def test_supervise_imports_no_parser():
    code = "import sys, mkgen.cli, mkgen.cli.commands.supervise; print(*sys.modules)"
    module_names = subprocess.check_output(
        [sys.executable, "-c", code], env=build_environment(), text=True
    )
    assert not {"argparse", "argcomplete", "yaml", "jinja2"} & set(module_names.split())


@pytest.mark.parametrize(
    ("name", "usage"),
    [("build", "mkgen build [options]"), ("why", "mkgen why [NAME ...] [options]")],
)
def test_help_has_a_short_usage_line_and_lists_each_option_once(shop, name, usage):
    output = shop.run_command(f"mkgen {name} --help").output
    assert output.splitlines()[0] == f"usage: {usage}"
    assert "  -t, --target TARGET " in output
    assert "--no-defer" not in output
