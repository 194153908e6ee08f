"""Reclaims the free space in a DuckDB file: copy the database, verify the copy, and rename it.

Only the rename modifies the original, so a kill or a full disk loses nothing.
"""

import os
import shutil

from mkgen.cache.input_snapshot import compute_database_stat_digest
from mkgen.database.locks import lock_data_files
from mkgen.engines.connection import Connection
from mkgen.engines.duckdb import ENGINE_TYPE as DUCKDB
from mkgen.engines.duckdb import compact as duckdb_compact
from mkgen.engines.duckdb.profile import get_local_path
from mkgen.errors import DatabaseError, MkgenError
from mkgen.maintenance.row_multisets import compute_row_fingerprint
from mkgen.model.command_hints import format_build_command
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest
from mkgen.planning.loaded_project import LoadedProject


def compact_database(project: LoadedProject, request: BuildRequest) -> tuple[str, int, int]:
    """Return the file's path, its old size and its new size."""
    path = get_local_path(project.profile_output["path"]) if project.engine_type is DUCKDB else None
    if path is None:
        raise MkgenError(f"the target '{project.plan.target['name']}' is not a local DuckDB file")
    if not os.path.exists(path):
        raise MkgenError(f"{path} does not exist", hint=f"run `{format_build_command(request)}`")
    directory = f"{os.path.realpath(path)}.compacting"
    with lock_data_files([path]):
        if os.stat(path).st_nlink > 1:
            message = f"{path} has another hard link, which would keep the old contents"
            raise MkgenError(message, hint="remove the link, or make it a symbolic link")
        duckdb_compact.checkpoint_database(project.profile_output)
        old_size = os.path.getsize(path)
        shutil.rmtree(directory, ignore_errors=True)
        os.mkdir(directory, 0o700)
        try:
            _replace_with_copy(project, path, f"{directory}/copy.duckdb")
        except DatabaseError as error:
            raise MkgenError(f"{path} is unchanged: {error.message}") from None
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    return path, old_size, os.path.getsize(path)


def _replace_with_copy(project: LoadedProject, path: str, copy_path: str) -> None:
    real_path = os.path.realpath(path)
    stat_digest = compute_database_stat_digest(real_path)
    with duckdb_compact.copy_database(project.profile_output, real_path, copy_path) as connection:
        if os.path.getsize(copy_path) >= os.path.getsize(real_path):
            return
        if difference := _find_difference(connection, project.profile_output["database"]):
            raise MkgenError(f"{path} is unchanged: DuckDB's copy differs in {difference}")
        _copy_permissions(real_path, copy_path)
        _sync_to_disk(copy_path)
        has_wal = os.path.exists(f"{path}.wal") or os.path.exists(f"{real_path}.wal")
        if has_wal or compute_database_stat_digest(real_path) != stat_digest:
            reason = "another program wrote to it during the copy"
            raise MkgenError(f"{path} was not replaced: {reason}")
        os.replace(copy_path, real_path)
        _sync_to_disk(os.path.dirname(real_path))


def _find_difference(connection: Connection, database_name: str) -> str | None:
    copy_metadata = duckdb_compact.read_metadata(connection, duckdb_compact.COPY_DATABASE)
    for category, entries in duckdb_compact.read_metadata(connection, database_name).items():
        if entries != copy_metadata[category]:
            return f"its {category}"
    for table in duckdb_compact.list_tables(connection, database_name):
        copy = table._replace(database=duckdb_compact.COPY_DATABASE)
        if _compute_table_digest(connection, table) != _compute_table_digest(connection, copy):
            return f"the rows of {connection.dialect.format_relation(table)}"
    return None


def _compute_table_digest(connection: Connection, table: RelationName) -> str:
    """The digest covers row order. `read_metadata` covers the names of the columns."""
    sql = f"from {connection.dialect.format_relation(table)}"
    schema = connection.describe_query(sql)
    return compute_row_fingerprint(connection, sql, schema, is_ordered=True).compute_digest()


def _copy_permissions(path: str, copy_path: str) -> None:
    original_stat, copy_stat = os.stat(path), os.stat(copy_path)
    try:
        os.chown(copy_path, original_stat.st_uid, original_stat.st_gid)
    except PermissionError:
        message = f"{path} is unchanged: cannot set its owner and group on the copy"
        raise MkgenError(message, hint="run this command as the file's owner") from None
    shutil.copystat(path, copy_path)  # includes access control lists and extended attributes
    os.utime(copy_path, ns=(copy_stat.st_atime_ns, copy_stat.st_mtime_ns))


def _sync_to_disk(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
