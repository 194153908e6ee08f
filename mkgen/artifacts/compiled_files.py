"""The SQL files in target/compiled, and an index of their digests that `clean` uses.

The index is a cache and may be restored from another machine, so each entry must be verified.
"""

import hashlib
import json
import os

from mkgen.cache.files import CACHE_DIRECTORY, read_cache, save_cache, write_atomically
from mkgen.errors import redact_secrets
from mkgen.model.node import Node, ResourceType
from mkgen.model.plan import Plan
from mkgen.util.files import read_regular_file

INDEX_PATH = f"{CACHE_DIRECTORY}/written.json"


def write_compiled_files(plan: Plan, compiled_sql: dict[str, str]) -> None:
    """`compiled_sql` maps unique IDs to SQL. A file with unchanged content is not rewritten."""
    contents = {
        _get_compiled_path(plan, plan.nodes[unique_id]): redact_secrets(sql).encode()
        for unique_id, sql in compiled_sql.items()
    }
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
    if (index := _read_index()) | digests != index:
        save_cache(INDEX_PATH, json.dumps(index | digests).encode())
    for path, content in contents.items():
        if read_regular_file(path) != content:
            write_atomically(path, content)


def find_compiled_files(target_path: str) -> set[str]:
    """Return the indexed files that are in `target_path`/compiled and match their digest."""
    return {
        path
        for path, digest in _read_index().items()
        if is_regular_file_in(path, target_path)
        and os.path.relpath(path, target_path).startswith("compiled/")
        and hashlib.sha256(read_regular_file(path) or b"").hexdigest() == digest
    }


def is_regular_file_in(path: str, directory: str) -> bool:
    """Return whether `path` is a regular file below `directory`, with no symlink in between."""
    return os.path.isfile(path) and os.path.realpath(path) == os.path.join(
        os.path.realpath(directory), os.path.relpath(path, directory)
    )


def _get_compiled_path(plan: Plan, node: Node) -> str:
    """As in dbt, a file that declares several nodes becomes a directory."""
    path = os.path.relpath(node.path, plan.packages[node.package].root)
    if node.is_generic_test:
        path += f"/{node.name if len(node.name) < 64 else node.declared_relation.identifier}.sql"
    elif node.resource_type == ResourceType.SNAPSHOT:
        path += f"/{node.name}.sql"
    # A path outside the project must not escape target/compiled and overwrite its source file.
    parts = [part for part in f"{node.package}/{path}".split("/") if part not in ("", "..")]
    return os.path.join(plan.target_path, "compiled", *parts)


def _read_index() -> dict[str, object]:
    try:
        index = json.loads(read_cache(INDEX_PATH) or b"{}")
    except ValueError, RecursionError:
        return {}
    return index if isinstance(index, dict) else {}
