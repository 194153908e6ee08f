"""Schedules post-hooks so that tests see the final rows, and rejected rows are never exported."""

import contextlib
import os
import re
from collections.abc import Callable
from functools import partial

from mkgen.build.hook_preview import HookLogs, HookPreview
from mkgen.context.node_context import NodeContext
from mkgen.database.read_only import has_writes
from mkgen.database.session import LoggedStatement
from mkgen.database.write_log import ANY_KEY
from mkgen.materializations.hooks import HookPhase, StatementGuard, list_hooks
from mkgen.util.files import remove_file

_ROW_MODIFYING_KEYWORDS = {"insert", "update", "delete", "merge", "truncate", "with", "alter"}
_DIRECTORY_OPTION = re.compile(r"partition_by|per_thread_output|file_size_bytes", re.IGNORECASE)


class PostHookSchedule:
    """With `tests_first`, the table's tests decide whether it is committed."""

    def __init__(self, context: NodeContext, preview: HookPreview, tests_first: bool) -> None:
        self.hooks = list_hooks(context, HookPhase.POST)
        # Whether a hook modifies the table after its commit, so that it can be tested only then.
        self.defers_tests = False
        self._context = context
        self._tests_first = tests_first
        self._backup_paths: dict[str, str | None] = {}  # None if the file did not exist
        self._modifying_count = len(self.hooks)  # of hooks, up to the last that modifies the table
        if tests_first and preview.post_statements is not None:
            self._move_into_transaction(preview.post_statements)

    def _move_into_transaction(self, logs: HookLogs) -> None:
        """Move the hooks that do nothing but modify the table, if that covers all modifications."""
        key = self._context.relation.key
        indexes = [i for i, log in enumerate(logs) if any(_modifies_rows(s, key) for s in log)]
        self._modifying_count = max(indexes, default=-1) + 1
        late_indexes = [i for i in range(self._modifying_count) if not self.hooks[i].in_transaction]
        late = [statement for index in late_indexes for statement in logs[index]]
        self.defers_tests = any(s.written_keys != {key} or not _modifies_rows(s, key) for s in late)
        for index in () if self.defers_tests else late_indexes:
            self.hooks[index] = self.hooks[index]._replace(in_transaction=True)

    def get_guard(self, run_tests: Callable[[], object], index: int) -> StatementGuard | None:
        if self._tests_first and self.hooks[index].in_transaction:
            return partial(self._guard_export, run_tests, index >= self._modifying_count)
        return None

    def _guard_export(self, run_tests: Callable[[], object], is_final: bool, sql: str) -> None:
        analysis = self._context.database.analyze_sql(sql)
        if not has_writes(sql, analysis._replace(writes=frozenset()), self._context.dialect):
            return
        # `is_final`: no later hook modifies the rows. Only a single local file can be restored.
        if is_final or not analysis.written_files or _DIRECTORY_OPTION.search(sql):
            run_tests()
            return
        for path in map(os.path.expanduser, analysis.written_files):
            if path not in self._backup_paths and not os.path.isdir(path):
                self._backup_paths[path] = _link_backup(path)

    def restore_exports(self) -> None:
        """Restore the files that hooks overwrote before the table was rolled back."""
        for path, backup_path in self._backup_paths.items():
            with contextlib.suppress(OSError):
                os.replace(backup_path, path) if backup_path else remove_file(path)
        self.discard_backups()

    def discard_backups(self) -> None:
        for backup_path in filter(None, self._backup_paths.values()):
            remove_file(backup_path)
        self._backup_paths.clear()


def _modifies_rows(statement: LoggedStatement, key: str) -> bool:
    """Whether `statement` may change the rows or columns of the table `key`."""
    may_modify = statement.keyword in _ROW_MODIFYING_KEYWORDS or statement.replaces_rows
    return ANY_KEY in statement.written_keys or (may_modify and key in statement.written_keys)


def _link_backup(path: str) -> str | None:
    """DuckDB replaces an existing file by renaming, so a hard link preserves its content."""
    if not os.path.exists(path):
        return None
    directory, name = os.path.split(path)
    backup_path = os.path.join(directory, f".{name}.mkgen-backup")
    remove_file(backup_path)
    os.link(path, backup_path)
    return backup_path
