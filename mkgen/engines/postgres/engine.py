"""Opens a PostgreSQL target."""

import contextlib
from collections.abc import Iterator

from mkgen.engines.base import Engine, OpenOptions
from mkgen.engines.postgres.catalog import PostgresCatalog, PostgresChangeDetector
from mkgen.engines.postgres.connection import ConnectionOptions, PostgresConnection, open_session
from mkgen.engines.postgres.dialect import DIALECT
from mkgen.engines.postgres.pool import ConnectionPool
from mkgen.engines.postgres.profile import list_setup_statements
from mkgen.engines.postgres.records import PostgresRecordStorage
from mkgen.engines.postgres.writes import PostgresCommitStrategy, PostgresLoader
from mkgen.errors import DatabaseError, MkgenError

MIN_VERSION = 15  # the first with MERGE
_MILLISECONDS = "coalesce(date_part('epoch', current_setting('{}', true)::interval) * 1000, 0)::int"
_SERVER_SETTINGS = f"""
select current_setting('server_version_num')::int / 10000, current_setting('search_path'),
  has_database_privilege(current_database(), 'temp'), {_MILLISECONDS.format("statement_timeout")},
  {_MILLISECONDS.format("lock_timeout")}, {_MILLISECONDS.format("transaction_timeout")}
"""


@contextlib.contextmanager
def open_engine(options: OpenOptions) -> Iterator[Engine]:
    output = options.output
    with contextlib.ExitStack() as stack:
        session = open_session(output)
        stack.callback(session.close)
        control = PostgresConnection(session, ConnectionOptions(options))
        connection_options, search_path = _configure_session(control)
        stack.pop_all()  # the pool owns the session
    with contextlib.closing(ConnectionPool(connection_options, session)) as pool:
        catalog = PostgresCatalog(output, search_path)
        storage = PostgresRecordStorage(output["database"], output["schema"], catalog.schemas)
        yield Engine(
            dialect=DIALECT,
            catalog=catalog,
            change_detector=PostgresChangeDetector(),
            commit_strategy=PostgresCommitStrategy(),
            loader=PostgresLoader(),
            record_storage=storage,
            connect=pool.connect,
            acquire_lock=pool.acquire_lock,
        )


def _configure_session(connection: PostgresConnection) -> tuple[ConnectionOptions, str]:
    """Set up the first session. Return the options for all sessions, and the search path."""
    target = connection.options.target
    statements = list_setup_statements(target.output, target.is_read_only)
    row = connection.execute("; ".join([*statements, _SERVER_SETTINGS])).rows[0]
    version, search_path, can_create_temp_tables, *timeouts = row
    if version < MIN_VERSION:
        raise MkgenError(f"mkgen requires PostgreSQL {MIN_VERSION} or later, got {version}")
    statement_timeout, _, transaction_timeout = timeouts
    if transaction_timeout:
        # A node's transaction includes its tests, which dbt runs in separate ones.
        limit = min(transaction_timeout, statement_timeout or transaction_timeout)
        statements.append(f"set transaction_timeout = 0; set statement_timeout = {limit}")
        connection.execute(statements[-1])
    # Without it, a killed client's query keeps running and holds its locks. Windows lacks it.
    with contextlib.suppress(DatabaseError):
        connection.execute(statement := "set client_connection_check_interval = 200")
        statements.append(statement)
    setup_sql = "; ".join(statements)
    return ConnectionOptions(target, setup_sql, any(timeouts), can_create_temp_tables), search_path
