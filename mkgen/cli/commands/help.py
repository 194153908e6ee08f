"""List the commands, or print the options and examples of one."""

from mkgen.cli.commands import COMMAND_GROUPS, get_parser
from mkgen.cli.options.parser import Parser

EXAMPLES = "mkgen help\nmkgen help build"


def main(command: str, argv: list[str]) -> None:
    parser = Parser(command, __doc__, EXAMPLES)
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="such as build")
    if names := parser.parse_arguments(argv).command:
        print(get_parser(names[0]).format_help().rstrip())
        return
    lines = [get_summary(""), "", "  mkgen > Makefile && make -j8"]
    for title, names in COMMAND_GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<15}{get_summary(name)}" for name in names)]
    print(*lines, "", "`mkgen help COMMAND` prints its options and examples.", sep="\n")


def get_summary(command: str) -> str:
    return str(get_parser(command).description).partition("\n")[0]
