"""Time mkgen against its peers. Prints Markdown; progress goes to stderr."""

import argparse
import shutil
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from bench import cases, peers, projects, refresh_projects, report, tools
from bench.measure import measure_case

# The number of timed runs, and the thread counts to calibrate each peer with.
PRESETS = {"tiny": (1, [2]), "quick": (3, [1, 2, 4]), "full": (5, [1, 2, 4, 8])}
EPILOG = """\
Peers are installed under .cache/. BENCH_DBT1, BENCH_DBT2, BENCH_LIBDUCKDB and BENCH_SQLMESH name
environments to use instead. The exit status is 1 if mkgen fails or any tool's tables differ.

examples:
  ./dev bench --preset quick
  ./dev bench 'cold-*' --peers dbt2,floor --repeats 3 --threads 2,4
  ./dev bench --project example_project
"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument(
        "cases", nargs="*", metavar="CASE", help="names or patterns; by default the preset's"
    )
    add_argument("--list", action="store_true", help="list the cases")
    preset_help = "full: everything (the default); quick: 200 models; tiny: a smoke test"
    add_argument("--preset", choices=PRESETS, default="full", help=preset_help)
    add_argument(
        "--peers",
        type=_parse_peers,
        default=list(tools.PEER_LABELS),
        help=",".join(tools.PEER_LABELS),
    )
    add_argument("--repeats", type=_parse_count, help="timed runs of each tool")
    threads_help = "the thread counts that each peer tries in its warm-up runs"
    add_argument(
        "--threads", type=lambda text: list(map(_parse_count, text.split(","))), help=threads_help
    )
    project_help = (
        "time cold builds of these projects, which must write inside their own directories"
    )
    add_argument("--project", type=Path, nargs="+", default=[], metavar="DIR", help=project_help)
    generator = peers.REPOSITORY.parent / "shared/bench/layered_project.py"
    add_argument(
        "--layered",
        dest="generator",
        type=Path,
        default=generator,
        metavar="FILE",
        help="layered_project.py, beside which is daily_project.py",
    )
    return parser


def _parse_count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got '{text}'")
    return int(text)


def _parse_peers(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if unknown_names := set(names) - set(tools.PEER_LABELS):
        raise argparse.ArgumentTypeError(f"no peer is named {', '.join(sorted(unknown_names))}")
    return names


def select_cases(
    arguments: argparse.Namespace, parser: argparse.ArgumentParser
) -> list[cases.Case]:
    all_cases = cases.list_cases(arguments.generator.resolve(), is_tiny=arguments.preset == "tiny")
    default_patterns = cases.QUICK_CASES if arguments.preset == "quick" else ["*"]
    patterns = arguments.cases or ([] if arguments.project else default_patterns)
    for pattern in patterns:
        if not any(fnmatch(case.name, pattern) for case in all_cases):
            parser.error(f"no case matches '{pattern}'; --list shows them")
    for directory in arguments.project:
        if not all((directory / name).exists() for name in ("dbt_project.yml", "profiles.yml")):
            parser.error(f"{directory} must contain a dbt_project.yml and a profiles.yml")
    selected_cases = [
        case for case in all_cases if any(fnmatch(case.name, pattern) for pattern in patterns)
    ]
    layered_cases = [
        case.name
        for case in selected_cases
        if getattr(case.write_project, "func", None)
        in (projects.write_layered_project, refresh_projects.write_daily_project)
    ]
    if layered_cases and not arguments.list and not arguments.generator.exists():
        parser.error(
            f"{layered_cases[0]} requires layered_project.py; give its path with --layered"
        )
    return selected_cases + [
        cases.create_project_case(directory) for directory in arguments.project
    ]


def install_tools(names: list[str]) -> tuple[dict[str, tools.Tool], dict[str, str]]:
    available_tools, unavailable = {"mkgen": tools.load_tool("mkgen")}, {}
    for name in names:
        try:
            available_tools[name] = tools.load_tool(name)
        except peers.ToolUnavailableError as error:
            unavailable[name] = str(error)
    return available_tools, unavailable


def main() -> int:
    parser = build_parser()
    arguments = parser.parse_intermixed_args()
    selected_cases = select_cases(arguments, parser)
    if arguments.list:
        for case in selected_cases:
            print(f"{case.name:16}{case.title} ({', '.join(case.target_ratios)})")
        return 0
    repeats, threads = PRESETS[arguments.preset]
    repeats, threads = arguments.repeats or repeats, arguments.threads or threads
    checks_targets = arguments.preset != "tiny"
    available_tools, unavailable = install_tools(
        [n for n in arguments.peers if any(n in c.target_ratios for c in selected_cases)]
    )

    if not checks_targets:
        print("The projects are reduced to about ten models and rows, regardless of their titles.")
    print(report.format_header(available_tools, unavailable, repeats), flush=True)
    peers.CACHE_DIRECTORY.mkdir(exist_ok=True)
    results_by_case = {}
    for case in selected_cases:
        case_tools = [
            available_tools[name]
            for name in ("mkgen", *case.target_ratios)
            if name in available_tools
        ]
        directory = Path(tempfile.mkdtemp(prefix=f"bench-{case.name}-", dir=peers.CACHE_DIRECTORY))
        results = results_by_case[case.name] = measure_case(
            case, case_tools, directory, threads, repeats
        )
        print(report.format_case_rows(case, results, checks_targets), flush=True)
        # After a failure, keep the directory for debugging.
        if report.is_consistent(results) and not any(result.failure for result in results.values()):
            shutil.rmtree(directory)
    print(report.format_scaling(results_by_case, checks_targets))
    return 0 if all(map(report.is_consistent, results_by_case.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
