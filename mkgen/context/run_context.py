"""What all nodes of one run share."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from mkgen.database.database import Database
from mkgen.model.command_hints import format_build_command, get_selector
from mkgen.model.node import Node
from mkgen.model.plan import Plan
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest
from mkgen.planning.loaded_project import LoadedProject
lazy from mkgen.render.environment import RenderEnvironment


@dataclass(frozen=True, eq=False, repr=False)
class RunContext:
    project: LoadedProject
    request: BuildRequest
    database: Database
    selected_ids: frozenset[str] = frozenset()
    full_refresh_ids: frozenset[str] = frozenset()
    log: Callable[[str], None] = lambda message: None
    invocation_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    deferred_relations: Mapping[str, RelationName] = field(default_factory=dict)  # by unique id
    # Hooks of different nodes often write to one table, so their commits would conflict.
    hook_lock: threading.Lock = field(default_factory=threading.Lock)
    _environment_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def plan(self) -> Plan:
        return self.project.plan

    def get_render_environment(self) -> RenderEnvironment:
        """Imports Jinja on its first call. Copies of this context share the result."""
        arguments = (self.request, self.selected_ids, self.log, self.invocation_id)
        create = partial(self.project.create_render_environment, *arguments)
        with self._environment_lock:
            return self.database.get_or_compute(self.invocation_id, create)

    def format_command(self, node: Node, **flags: bool) -> str:
        """Return the command that builds `node`. `flags` are those of `format_build_command`."""
        return format_build_command(self.request, [get_selector(self.plan, node)], **flags)
