"""Moves an external model's files into place, and deletes the ones that they replace.

The record lists the files that mkgen wrote in an output directory. No other file is deleted,
except another tool's output of the same model under `overwrite: true`.
"""

import os
import shutil
from collections.abc import Iterable

from mkgen.context.node_context import NodeContext
from mkgen.errors import MkgenError
from mkgen.model.external_files import ExternalFiles, WriteMode
from mkgen.state.build_record import BuildRecord
from mkgen.util.files import remove_entry, remove_file

type OutputFiles = dict[str, list[str]]  # see `BuildRecord.output_files`


def write_local_files(
    context: NodeContext, files: ExternalFiles, source: str, record: BuildRecord | None
) -> OutputFiles:
    """Export the table `source`. `record` is that of the model's previous build."""
    path = _get_local_path(context, files)
    staging_path = _get_hidden_sibling(path, "new")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    remove_entry(staging_path)
    try:
        context.connection.execute(files.format_copy_sql(source, staging_path))
        if files.is_directory:
            return _publish_directory(context, files, staging_path, record)
        os.replace(staging_path, path)
        return {}
    finally:
        remove_entry(staging_path)


def remove_pending_files(context: NodeContext, files: ExternalFiles, record: BuildRecord) -> None:
    """Remove the files that an append added before it failed, or was killed."""
    _remove_files(_get_local_path(context, files), record.pending_files)
    context.database.input_snapshot.invalidate_digests()


def _publish_directory(
    context: NodeContext, files: ExternalFiles, staging_path: str, record: BuildRecord | None
) -> OutputFiles:
    def merge_output_files(paths: set[str]) -> OutputFiles:
        return {**recorded, os.path.normpath(files.path): sorted(paths)}

    path = _get_local_path(context, files)
    name = context.relation
    recorded = record.output_files if record else {}
    remove_entry(backup_path := _get_hidden_sibling(path, "old"))
    existing, new = _list_files(path), _list_files(staging_path)
    owned = existing & set(recorded.get(os.path.normpath(files.path), ()))
    # Format 1 did not list the files, but its view shows which directory they are in.
    pattern_sql = context.dialect.quote_string(files.glob_pattern)
    is_unlisted = record and not recorded and pattern_sql in record.view_sql
    if is_unlisted or files.write_mode is WriteMode.OVERWRITE:
        owned.update(filter(files.is_output_name, existing))
    is_replacement = files.write_mode in (WriteMode.REPLACE, WriteMode.OVERWRITE)
    if is_replacement:
        _reject_foreign_files(files, existing - owned, has_owned_files=bool(owned))
    # Committed before any file moves, so that a killed run's files are known to be mkgen's.
    first_record = BuildRecord(name.key, context.node.unique_id, {}, has_converged=False)
    intent = (context.database.records.get(name.key) or first_record)._replace(
        output_files=merge_output_files(owned | new),
        pending_files=tuple(sorted(new - existing)) if files.write_mode is WriteMode.APPEND else (),
    )
    context.database.records.commit_record(name.database, intent)
    if is_replacement and existing == owned and not os.path.ismount(path):
        if os.path.isdir(path):  # two renames replace all of the files at once
            shutil.copymode(path, staging_path)
            os.rename(path, backup_path)
        os.rename(staging_path, path)
        remove_entry(backup_path)
    else:
        for relative_path in new:
            destination = os.path.join(path, relative_path)
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            shutil.move(os.path.join(staging_path, relative_path), destination)
        _remove_files(path, owned - new if is_replacement else ())
    return merge_output_files(new if is_replacement else owned | new)


def _reject_foreign_files(files: ExternalFiles, foreign: set[str], has_owned_files: bool) -> None:
    is_first_write = files.write_mode is WriteMode.REPLACE and not has_owned_files
    conflicts = sorted(filter(files.is_read_by_view, foreign))
    if conflicts := conflicts or (sorted(foreign) if is_first_write else []):
        hint = "move it elsewhere, or choose another `location`"
        if all(map(files.is_output_name, conflicts)):
            hint = "if it is an earlier output of this model, set the option `overwrite: true`"
        message = f"the directory {files.path} contains {conflicts[0]}, which mkgen did not write"
        raise MkgenError(message, hint=hint)


def _get_local_path(context: NodeContext, files: ExternalFiles) -> str:
    path = context.session.search_path.expand_file_pattern(files.path.removeprefix("file://"))[0]
    return os.path.realpath(os.path.expanduser(path))


def _get_hidden_sibling(path: str, suffix: str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(directory, f".{name}.{suffix}")


def _list_files(directory: str) -> set[str]:
    """Return relative paths. A symlink to a directory counts as a file, and is not followed."""
    return {
        os.path.relpath(os.path.join(parent, name), directory)
        for parent, directories, names in os.walk(directory)
        for name in (*names, *(d for d in directories if os.path.islink(f"{parent}/{d}")))
    }


def _remove_files(directory: str, relative_paths: Iterable[str]) -> None:
    """Also removes the subdirectories that become empty."""
    for relative_path in set(relative_paths) & _list_files(directory):
        remove_file(os.path.join(directory, relative_path))
        parent = os.path.dirname(relative_path)
        while parent and not os.listdir(os.path.join(directory, parent)):
            os.rmdir(os.path.join(directory, parent))
            parent = os.path.dirname(parent)
