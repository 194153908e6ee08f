"""The parameters of a run, from make, just or a dbt-style command."""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

# Goals that build many nodes, and goals that run the command of the same name.
AGGREGATE_GOALS = frozenset({"all", "test"})
FORWARDED_GOALS = frozenset({"docs", "report", "watch", "help", "clean"})
RESERVED_GOALS = AGGREGATE_GOALS | FORWARDED_GOALS

type Interface = Literal["make", "just", "mkgen"]


class IndirectSelection(StrEnum):
    EAGER = auto()
    CAUTIOUS = auto()
    BUILDABLE = auto()
    EMPTY = auto()


class ProjectOptions(NamedTuple):
    """The part of a request that affects how the project is parsed."""

    target: str | None = None
    vars: str = ""  # unparsed YAML
    profile: str | None = None
    profiles_dir: str | None = None
    target_path: str | None = None
    store_failures: bool = False


class BuildRequest(NamedTuple):
    options: ProjectOptions = ProjectOptions()
    command: str = "build"  # dbt's `flags.WHICH`
    goals: tuple[str, ...] = ()  # make goals; a node's name selects it and its ancestors
    stamp_goals: tuple[str, ...] = ()  # the goals that are prerequisites of user-defined make rules
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    selector: str | None = None
    indirect_selection: str = IndirectSelection.EAGER.value  # Jinja's `flags` needs a plain string
    resource_types: frozenset[str] = frozenset(
        {"seed", "snapshot", "model", "function", "test", "unit_test"}
    )
    exact_ids: frozenset[str] | None = None  # exact unique IDs, which override the selectors
    state: str | None = None
    defer_state: str | None = None  # the directory of the manifest to defer to
    favor_state: bool = False
    full_refresh: bool = False
    force: bool = False  # also run the nodes that are up to date
    empty: bool = False
    event_time_start: str | None = None
    event_time_end: str | None = None
    warn_error: bool = False
    fail_fast: bool = False
    quiet: bool = False
    write_json: bool = True
    suppressed_warnings: frozenset[str] = frozenset()  # project warnings to suppress
    # How the run was started. Only `command_hints` reads these.
    interface: Interface = "mkgen"
    project_dir: str | None = None  # None if the command needs no option to find the project
    build_file: str | None = None  # the Makefile or justfile, unless it has a default name

    @property
    def may_change_refs(self) -> bool:
        """Whether `ref` may render differently than in a build without options."""
        return self.empty or self.defer_state is not None
