"""`mkgen forward`: runs the command for a goal such as `make docs`, with make's settings."""

import os
import sys

from mkgen.cli.options.make_environment import get_setting

MAKE_HELP = """\
make                      build the stale seeds, snapshots and models, and run their tests
make NAME                 build a node and its ancestors, with tests (model.NAME if ambiguous)
make test                 run the tests, after building their parents
make docs                 write the documentation site
make report               write the test report
make watch                build whenever an input changes
make clean                remove mkgen's files, but no database

TARGET=prod               the profile's target
VARS='{days: 7}'          vars for this run
SELECT='tag:daily+'       nodes to include, in dbt's syntax; EXCLUDE removes nodes
FULL_REFRESH=1            rebuild the named or selected incremental models completely

-j8 builds in parallel, -k continues after a failure, -n and `mkgen why` list what would run,
and -B also runs up-to-date nodes. Put custom rules in local.mk."""


def main(command: str, argv: list[str]) -> int:
    (goal,) = argv
    if goal == "help":
        print(MAKE_HELP)
        return 0
    names = ("TARGET", "VARS", "SELECT", "EXCLUDE") if goal == "watch" else ("TARGET", "VARS")
    options = [f"--{name.lower()}={get_setting(name)}" for name in names if get_setting(name)]
    # make's working directory is the project, regardless of these variables.
    os.environ.update(DBT_PROJECT_DIR="", DBT_ENGINE_PROJECT_DIR="")
    return os.execv(sys.executable, [sys.executable, "-P", "-m", "mkgen", goal, *options])
