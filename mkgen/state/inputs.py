"""The inputs of a node: a typed key for each, and a digest of its value."""

from enum import StrEnum, auto
from typing import NamedTuple


class InputKind(StrEnum):
    """The values are stored in records, so they must not change."""

    SQL = auto()
    CODE = auto()  # the template or program of a node that is not one query
    CONFIG = auto()
    CONTRACT = auto()
    HOOKS = auto()  # unrendered
    DESCRIPTIONS = auto()
    GRANTS = auto()
    FOREIGN_KEYS = auto()
    ROW_LIMIT = auto()  # present if `--empty` limited the rows
    TEST_MACROS = auto()
    SETTINGS = auto()
    ENGINE_VERSION = auto()
    RELATION = auto()
    FILE = auto()
    FUNCTION = auto()
    PARAMETER_DEFAULTS = auto()
    TYPE = auto()
    DATE = auto()
    VIEW_SQL = auto()
    BATCH_ROWS = auto()  # the rows that an append selects from its files
    # Not a dependency: the columns that an append's relation digests cover. Another release may
    # analyze SQL differently, and its digests are then not comparable.
    COLUMNS_READ = auto()
    # The rest occur only in the scope HOOK.
    HOOK_SQL = auto()  # rendered
    EXISTENCE = auto()
    MACRO = auto()
    VARIABLE = auto()
    ENV_VARIABLE = auto()
    PROPERTIES = auto()
    GRAPH = auto()


class InputScope(StrEnum):
    """Which part of a build depends on an input. The values are stored in records."""

    QUERY = auto()
    HOOK = auto()  # a hook or a custom materialization
    CONSUMED = auto()  # a hook reads the table and then modifies it
    OUTPUT = auto()  # the build writes it, and something else may modify it


class InputKey(NamedTuple):
    kind: InputKind
    name: str = ""
    scope: InputScope = InputScope.QUERY

    @property
    def is_post_load(self) -> bool:
        """Whether a change requires only the hooks, comments and grants to run, and no load."""
        return self.scope is InputScope.HOOK or self.kind in _POST_LOAD_KINDS


# A relation has a dict: its digest under "", and a short one for each column, which lets a reason
# name the column. A relation that is read under two names has a list.
type InputDigest = str | bool | dict[str, str] | list[InputDigest]
type Inputs = dict[InputKey, InputDigest]

_POST_LOAD_KINDS = frozenset({InputKind.HOOKS, InputKind.DESCRIPTIONS, InputKind.GRANTS})
SQL_KEY = InputKey(InputKind.SQL)
CONFIG_KEY = InputKey(InputKind.CONFIG)
COLUMNS_READ_KEY = InputKey(InputKind.COLUMNS_READ)
FOREIGN_KEYS_KEY = InputKey(InputKind.FOREIGN_KEYS, scope=InputScope.OUTPUT)


class InputChange(NamedTuple):
    key: InputKey
    old_digest: InputDigest | None  # None if the input is new
    new_digest: InputDigest | None  # None if the input was removed


def diff_inputs(old: Inputs, new: Inputs) -> tuple[InputChange, ...]:
    if old == new:
        return ()
    changes = (InputChange(key, old.get(key), new.get(key)) for key in old | new)
    return tuple(change for change in changes if change.old_digest != change.new_digest)
