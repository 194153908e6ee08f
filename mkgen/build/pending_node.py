"""The result of checking a node that is not known to be up to date."""

from typing import NamedTuple

from mkgen.staleness.decision import Decision
from mkgen.state.inputs import InputChange


class PendingNode(NamedTuple):
    reason: str | None  # None if it runs only if a parent's data turns out to change
    parents: tuple[str, ...] = ()  # the unique ids of the pending nodes that it waits for
    is_unknown: bool = False  # its staleness check failed, and `reason` has the error
    decision: Decision | None = None  # None if it could not be checked

    @property
    def changes(self) -> tuple[InputChange, ...]:
        return self.decision.changes if self.decision else ()
