"""Print the shell script that completes commands, options and node names."""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

import argcomplete
from argcomplete.completers import ChoicesCompleter, DirectoriesCompleter, FilesCompleter

from mkgen.cli.commands import ALIASES, COMMANDS, get_parser, split_command
from mkgen.cli.options.flags import enter_project
from mkgen.cli.options.parser import Parser
from mkgen.errors import MkgenError
from mkgen.model.node import ResourceType
from mkgen.model.request import IndirectSelection
lazy from mkgen.planning.loaded_project import load_project

EXAMPLES = """
    eval "$(mkgen completion bash)"    # in ~/.bashrc
    eval "$(mkgen completion zsh)"     # in ~/.zshrc, after compinit
    mkgen completion fish > ~/.config/fish/completions/mkgen.fish
"""
SELECTION_ARGUMENTS = ("select", "exclude", "models")
PROJECT_ARGUMENTS = (*SELECTION_ARGUMENTS, "selector", "macro", "name", "names", "column")


def main(command: str, argv: list[str]) -> None:
    parser = Parser(command, __doc__, EXAMPLES)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell's name")
    shell = parser.parse_arguments(argv).shell
    print(argcomplete.shellcode(["mkgen"], use_defaults=False, shell=shell))


def print_completions() -> int:
    """The shell script calls this on each Tab. Only the current command's module is imported."""
    line = os.environ.get("COMP_LINE", "")[: int(os.environ.get("COMP_POINT") or 0)]
    current_command = split_command(argcomplete.split_line(line)[3][1:])[0]
    parser = ArgumentParser("mkgen", parents=[_create_completing_parser("")], add_help=False)
    subparsers = parser.add_subparsers()
    for command in [*COMMANDS, *ALIASES]:
        is_current = ALIASES.get(command, command) == current_command
        parents = [_create_completing_parser(command)] if is_current else []
        subparsers.add_parser(command, parents=parents, add_help=False)
    no_choices = ChoicesCompleter(())
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=no_choices)
    return 0


def _create_completing_parser(command: str) -> ArgumentParser:
    parser = get_parser(command)
    completers: dict[object, object] = dict.fromkeys(PROJECT_ARGUMENTS, _complete_project_name)
    completers["command"] = ChoicesCompleter(COMMANDS)
    completers["indirect_selection"] = ChoicesCompleter([mode.value for mode in IndirectSelection])
    completers |= {"DIR": DirectoriesCompleter(), "FILE": FilesCompleter()}  # by metavar
    for action in parser._actions:
        if completer := completers.get(action.dest) or completers.get(action.metavar):
            action.completer = completer  # type: ignore[attr-defined]
    return parser


def _complete_project_name(prefix: str, action: Any, parsed_args: Namespace, **_: Any) -> list[str]:
    try:
        plan = load_project(enter_project(parsed_args).options).plan
    except MkgenError:
        return []
    nodes = [node for node in plan.nodes.values() if node.resource_type != ResourceType.OPERATION]
    if action.dest == "selector":
        return sorted(plan.selectors)
    if action.dest == "macro":
        return sorted({macro.name for macro in plan.macros.values() if macro.package != "dbt"})
    names = {node.label for node in nodes if node.is_buildable}
    if action.dest not in SELECTION_ARGUMENTS:
        return sorted(names | {node.label for node in nodes if node.relation_name})
    names |= {f"tag:{tag}" for node in nodes for tag in node.tags}
    names |= {f"source:{node.label}" for node in nodes if node.is_source}
    # Complete the text after the last comma or graph operator.
    head = prefix[: max(map(prefix.rfind, ",+@")) + 1]
    return sorted(head + name for name in names)
