"""A session with the Thrift server, through PyHive's client for the HiveServer2 protocol.

PyHive's cursor is not used: it cannot be cancelled from another thread, and each of its sessions
starts with `use default`.
"""

import base64
import contextlib
import datetime
import getpass
import http.client
import json
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from pyhive.hive import get_installed_sasl
from TCLIService import TCLIService, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TException
from thrift.transport import THttpClient, TSocket, TSSLSocket, TTransport
from thrift_sasl import TSaslClientTransport

from mkgen.engines.connection import Row
from mkgen.engines.spark import session
from mkgen.engines.spark.dialect import NESTED_TYPE, format_json
from mkgen.errors import DatabaseError, register_secret
from mkgen.model.node import JsonDict

FETCH_SIZE = 10_000
MAX_POLL_DELAY_SECONDS = 0.5
_STATES = ttypes.TOperationState
_PENDING_STATES = (_STATES.INITIALIZED_STATE, _STATES.PENDING_STATE, _STATES.RUNNING_STATE)
_VALUE_PARSERS: dict[int, Callable[[str], object]] = {
    ttypes.TTypeId.DECIMAL_TYPE: Decimal,
    ttypes.TTypeId.DATE_TYPE: datetime.date.fromisoformat,
    ttypes.TTypeId.TIMESTAMP_TYPE: datetime.datetime.fromisoformat,
}

logging.getLogger("thrift").addHandler(logging.NullHandler())


class _Channel:
    """One transport. Not thread-safe; a handle is valid on any channel to the same server."""

    def __init__(self, output: JsonDict) -> None:
        self._address = f"{output['host']}:{output['port']}"
        self._is_http = output["method"] == "http"
        with self._translate_errors():
            self._transport = _create_transport(output)
            self._transport.open()
        self._client = TCLIService.Client(TBinaryProtocol(self._transport))

    def send_request(self, name: str, sql: str = "", **fields: object) -> Any:
        with self._translate_errors():
            response = getattr(self._client, name)(getattr(ttypes, f"T{name}Req")(**fields))
        if response.status.statusCode > ttypes.TStatusCode.SUCCESS_WITH_INFO_STATUS:
            raise session.create_statement_error(response.status.errorMessage or name, sql)
        return response

    def close(self) -> None:
        self._transport.close()

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (TException, OSError, EOFError, http.client.HTTPException) as error:
            cause = str(error) or type(error).__name__
            if self._is_http and (status := getattr(self._transport, "code", 200)) != 200:
                reason = self._transport.headers.get("X-Thriftserver-Error-Message", "")
                cause = f"HTTP {status} {self._transport.message} {reason}".strip()
            raise session.create_connection_error(self._address, cause) from None


class ThriftSession(session.SparkSession):
    _channel: _Channel
    _handle: Any
    _operation: Any = None  # the handle of the running statement

    def stream_rows(self, sql: str) -> Iterator[Row]:
        """The server's own text for a nested value does not escape its strings."""
        is_query = self.dialect.get_first_keyword(sql) in ("select", "with")
        schema = self.describe_query(sql) if is_query else ()
        is_nested = [bool(NESTED_TYPE.match(data_type)) for _, data_type in schema]
        if not any(is_nested):
            yield from super().stream_rows(sql)
            return
        names = [f"c{index}" for index in range(len(schema))]
        values = [format_json(n) if flag else n for n, flag in zip(names, is_nested, strict=True)]
        sql = f"select {', '.join(values)} from (\n{sql}\n) as nested({', '.join(names)})"
        for row in super().stream_rows(sql):
            cells = zip(row, is_nested, strict=True)
            yield tuple(json.loads(cell) if cell and flag else cell for cell, flag in cells)

    def cancel(self) -> None:
        if operation := self._operation:
            with contextlib.suppress(DatabaseError):
                self._send_on_new_channel("CancelOperation", operationHandle=operation)

    def end_session(self, session_id: str) -> None:
        identifier = ttypes.THandleIdentifier(*map(bytes.fromhex, session_id.split()))
        try:
            handle = ttypes.TSessionHandle(identifier)
            self._send_on_new_channel("CloseSession", sessionHandle=handle)
        except session.ConnectionLostError:
            raise
        except DatabaseError:  # the server has closed it
            return

    def _send_on_new_channel(self, name: str, **fields: Any) -> None:
        with contextlib.closing(_Channel(self._output)) as channel:
            channel.send_request(name, **fields)

    def _open_session(self, parameters: dict[str, str]) -> str:
        """Spark's own server ignores a key without this prefix. Other servers may require none."""
        prefixed = {f"set:hiveconf:{k}": v for k, v in parameters.items() if ":" not in k}
        self._channel = _Channel(self._output)
        try:
            self._handle = self._channel.send_request(
                "OpenSession",
                client_protocol=ttypes.TProtocolVersion.HIVE_CLI_SERVICE_PROTOCOL_V6,
                username=_get_user(self._output),
                configuration=parameters | prefixed,
            ).sessionHandle
        except DatabaseError:
            self._channel.close()
            raise
        return f"{self._handle.sessionId.guid.hex()} {self._handle.sessionId.secret.hex()}"

    def _close_session(self) -> None:
        with contextlib.closing(self._channel):
            self._channel.send_request("CloseSession", sessionHandle=self._handle)

    def _run_statement(self, sql: str, is_streamed: bool) -> session.Result:
        """The statement runs asynchronously, since a proxy may drop a request that takes long."""
        fields = {"sessionHandle": self._handle, "statement": sql, "runAsync": True}
        operation = self._channel.send_request("ExecuteStatement", sql, **fields).operationHandle
        send_request = partial(self._channel.send_request, sql=sql, operationHandle=operation)
        self._operation, delay_seconds = operation, 0.002
        while (status := send_request("GetOperationStatus")).operationState in _PENDING_STATES:
            time.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 1.3, MAX_POLL_DELAY_SECONDS)
        self._operation = None
        if status.operationState != _STATES.FINISHED_STATE:
            text = status.errorMessage or "the statement was cancelled"
            raise session.create_statement_error(text, sql)
        has_rows = operation.hasResultSet
        columns = send_request("GetResultSetMetadata").schema.columns if has_rows else []
        names = [column.columnName for column in columns]
        return session.Result(names, _fetch_rows(send_request, columns))


def _fetch_rows(send_request: Callable[..., Any], columns: list[Any]) -> Iterator[Row]:
    """Only an empty page marks the end: the server limits the page size, and `hasMoreRows` is
    always false."""
    while columns:
        page = send_request("FetchResults", maxRows=FETCH_SIZE).results.columns or ()
        if not (rows := list(zip(*map(_decode_column, page, columns, strict=False), strict=True))):
            break
        yield from rows
    send_request("CloseOperation")


def _decode_column(column: Any, description: Any) -> list[object]:
    content = next(value for value in vars(column).values() if value is not None)
    null_bits = int.from_bytes(content.nulls, "little")
    values = [None if null_bits >> i & 1 else value for i, value in enumerate(content.values)]
    entry = description.typeDesc.types[0].primitiveEntry
    if parse := _VALUE_PARSERS.get(entry.type if entry else -1):
        for index, text in enumerate(values):
            with contextlib.suppress(ValueError):  # a year that Python cannot represent
                values[index] = text and parse(text)
    return values


def _get_user(output: JsonDict) -> str:
    return str(output.get("user") or getpass.getuser())


def _create_transport(output: JsonDict) -> Any:
    """Unlike dbt's `use_ssl`, this verifies the certificate. SSL_CERT_FILE names other issuers."""
    host, port = output["host"].rstrip("/"), output["port"]
    if output["method"] == "http":
        path = f"sql/protocolv1/o/{output.get('organization', 0)}/{output['cluster']}"
        url = f"https://{host.removeprefix('https://')}:{port}/{path}"
        transport = THttpClient.THttpClient(url, ssl_context=ssl.create_default_context())
        register_secret(login := base64.b64encode(f"token:{output['token']}".encode()).decode())
        transport.setCustomHeaders({"Authorization": f"Basic {login}"})
        return transport
    if output.get("use_ssl"):
        socket = TSSLSocket.TSSLSocket(host, port, ssl_context=ssl.create_default_context())
    else:
        socket = TSocket.TSocket(host, port)
    if output.get("auth") == "NOSASL":
        return TTransport.TBufferedTransport(socket)
    mechanism = "GSSAPI" if output.get("auth") == "KERBEROS" else "PLAIN"
    password = str(output.get("password") or "x")  # PLAIN rejects an empty one
    login_arguments = (output.get("kerberos_service_name"), _get_user(output), password)
    create_client = partial(get_installed_sasl, host, mechanism, *login_arguments)
    return TSaslClientTransport(create_client, mechanism, socket)
