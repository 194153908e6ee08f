"""The files that a user's own rules depend on. Each is rewritten only when its data changes."""

import os
import uuid

from mkgen.cache.files import CACHE_DIRECTORY, write_atomically
from mkgen.cache.input_snapshot import Observations
from mkgen.database.database import Database
from mkgen.database.session import Session
from mkgen.graph.order import find_reachable
from mkgen.graph.selection.requested_nodes import find_node
from mkgen.staleness.input_collector import InputCollector, InputDepth
from mkgen.state.stable_digest import compute_stable_digest
from mkgen.util.files import read_regular_file

MAX_WRITE_SECONDS = 2


def write_stamps(database: Database, goals: tuple[str, ...]) -> Observations:
    """Return the observations under which the stamps stay valid."""
    plan = database.plan
    observations = Observations()
    with database.connections.connect() as connection:
        session = Session(database, connection, "stamps", is_read_only=True)
        for goal in goals:
            node = find_node(plan, goal)
            collector = InputCollector(session, InputDepth.ORDERED_ROWS)
            # A node without a relation, such as an exposure, represents all of its ancestors.
            parents = {} if node.relation_name else plan.parents
            for unique_id in sorted(find_reachable(parents, [node.unique_id])):
                if sql := plan.nodes[unique_id].reading_query:
                    collector.add_query(database.analyze_sql(sql))
            code = None if node.relation_name else plan.digests[node.unique_id]
            data = uuid.uuid4() if collector.volatility else collector.inputs
            content = compute_stable_digest(plan.target["name"], code, data).encode()
            path = f"{CACHE_DIRECTORY}/stamps/{goal}"
            if read_regular_file(path) != content or _is_restored(path):
                write_atomically(path, content)
                database.input_snapshot.invalidate_digests()
            collector.observe_key(f"file:{path}")
            if collector.volatility:
                collector.disable_caching()
            observations |= collector.observations
    return observations


def _is_restored(path: str) -> bool:
    """A stamp from an archive keeps an old mtime, which would make outputs look up to date."""
    status = os.stat(path)
    return abs(status.st_ctime - status.st_mtime) > MAX_WRITE_SECONDS
