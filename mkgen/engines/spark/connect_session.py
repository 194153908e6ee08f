"""A session with a Spark Connect server, through PySpark."""

import contextlib
import re
import uuid
from collections.abc import Iterator
from typing import Any

import grpc
from pyspark.errors import PySparkException
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.session import SparkSession

from mkgen.engines.connection import Row
from mkgen.engines.spark import session
from mkgen.engines.spark.profile import get_remote_url
from mkgen.errors import DatabaseError

_CONNECTION_STATUSES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED)


class ConnectSession(session.SparkSession):
    _spark: Any
    _is_running = False

    def cancel(self) -> None:
        if self._is_running:
            with contextlib.suppress(DatabaseError), self._translate_errors(""):
                self._spark.interruptAll()

    def end_session(self, session_id: str) -> None:
        with self._translate_errors(""):
            spark = self._create_client(session_id)
            with contextlib.closing(spark.client):
                spark.client.release_session()

    def _create_client(self, session_id: str) -> Any:
        """The server stops a statement that is not reattachable as soon as its client is gone."""
        builder = DefaultChannelBuilder(get_remote_url(self._output))
        builder.set(builder.PARAM_SESSION_ID, session_id)
        spark = SparkSession(builder)
        spark.client.disable_reattachable_execute().set_retry_policies([])
        return spark

    def _open_session(self, parameters: dict[str, str]) -> str:
        session_id = str(uuid.uuid4())
        with self._translate_errors(""):
            self._spark = self._create_client(session_id)
            for key, value in parameters.items():
                self._spark.conf.set(key, value)
        return session_id

    def _close_session(self) -> None:
        with self._translate_errors(""), contextlib.closing(self._spark.client):
            self._spark.client.release_session()

    def _run_statement(self, sql: str, is_streamed: bool) -> session.Result:
        with self._track_statement(sql):
            frame = self._spark.sql(sql)
            if is_streamed:
                return session.Result([], self._stream_frame(frame, sql))
            rows = frame.collect()
            return session.Result(rows[0].__fields__ if rows else frame.columns, map(tuple, rows))

    def _stream_frame(self, frame: Any, sql: str) -> Iterator[Row]:
        with self._track_statement(sql):
            yield from map(tuple, frame.toLocalIterator())

    @contextlib.contextmanager
    def _track_statement(self, sql: str) -> Iterator[None]:
        self._is_running = True
        try:
            with self._translate_errors(sql):
                yield
        finally:
            self._is_running = False

    @contextlib.contextmanager
    def _translate_errors(self, sql: str) -> Iterator[None]:
        try:
            yield
        except PySparkException as error:
            status = getattr(error, "getGrpcStatusCode", lambda: None)()
            if status not in _CONNECTION_STATUSES:
                raise session.create_statement_error(str(error), sql) from None
            address = get_remote_url(self._output).partition("/;")[0]
            details = re.search(r'details = "(.*)"', str(error))
            raise session.create_connection_error(
                address, details[1] if details else error
            ) from None
