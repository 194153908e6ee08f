"""Warnings that `--warn-error-options` can select by the name of dbt's equivalent event."""

from collections.abc import Callable
from enum import StrEnum
from typing import Self

type LogFunction = Callable[[str], None]


class DbtEvent(StrEnum):
    BREAKING_CHANGE = "UnversionedBreakingChange"
    DUPLICATE_KEY = "DuplicateYAMLKeysDeprecation"
    MISSING_NODE = "NoNodeForYamlKey"
    MISSING_TEST_PARENT = "NodeNotFoundOrDisabled"
    NO_NODES_SELECTED = "NoNodesSelected"
    NOTHING_TO_DO = "NothingToDo"
    UNKNOWN_KEY = "CustomKeyInObjectDeprecation"
    UNMATCHED_SELECTOR = "NoNodesForSelectionCriteria"
    UNUSED_CONFIG_PATH = "UnusedResourceConfigPath"
    WRONG_SECTION = "WrongResourceSchemaFile"


class EventWarning(str):
    """The text of a warning, with its `events`. A warning that dbt lacks is a plain string."""

    events: frozenset[str]

    def __new__(cls, text: str, *events: DbtEvent) -> Self:
        warning = super().__new__(cls, text)
        warning.events = frozenset(events)
        return warning
