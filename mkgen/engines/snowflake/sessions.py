"""Logins. One takes about as long as a statement and may prompt, so sessions are reused.

Unless the account's READ_CONSISTENCY_MODE is GLOBAL, a session is only guaranteed to see its own
commits and those that precede its login.
"""

import base64
import contextlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
lazy import urllib.parse
lazy import urllib.request

import snowflake.connector
from snowflake.connector import errors

from mkgen.engines.snowflake import profile
from mkgen.errors import DatabaseError, register_secret
from mkgen.model.node import JsonDict

MAX_IDLE_SECONDS = 240  # a session policy can set the idle timeout as low as five minutes
TOKEN_TIMEOUT_SECONDS = 60


@dataclass(eq=False)
class Session:
    handle: Any  # the connector's connection
    visible_write_count: int  # it sees the writes up to this value of `SessionPool._write_count`
    release_time: float = 0.0


class SessionPool:
    """Thread-safe."""

    def __init__(self, output: JsonDict) -> None:
        self.host = profile.get_host(output)
        self.schema_change_count = 0  # the statements that may have created a schema
        self._output = output
        self._settings = profile.build_connector_settings(output)
        self._lock = threading.Lock()
        self._idle_sessions: list[Session] = []
        self._write_count = 0
        self._has_global_consistency: bool | None = None  # None until it is needed
        is_workload = profile.get_authenticator(output) == profile.WORKLOAD_IDENTITY
        if not (is_workload or output.get("platform_detection_timeout_seconds")):
            # Otherwise each login probes the metadata addresses of three clouds.
            os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")

    def acquire_session(self) -> Session:
        """Return a session that sees every write that `record_write` has reported."""
        with self._lock:
            write_count = self._write_count
            self._idle_sessions.sort(key=lambda idle: idle.visible_write_count)
            session = self._idle_sessions.pop() if self._idle_sessions else None
        if session:
            if time.time() - session.release_time < MAX_IDLE_SECONDS and (
                session.visible_write_count == write_count or self._is_consistency_global(session)
            ):
                return session
            close_session(session)
        return Session(self._log_in(), write_count)

    def record_write(self, session: Session) -> None:
        """Call this after `session` may have committed a change."""
        with self._lock:
            if session.visible_write_count == self._write_count:
                session.visible_write_count += 1
            self._write_count += 1

    def release_session(self, session: Session, is_reusable: bool) -> None:
        if is_reusable and self._output.get("reuse_connections", True):
            session.release_time = time.time()
            with self._lock:
                self._idle_sessions.append(session)
        else:
            close_session(session)

    def close_idle_sessions(self) -> None:
        with self._lock:
            sessions, self._idle_sessions = self._idle_sessions, []
        with ThreadPoolExecutor(len(sessions) + 1) as executor:
            executor.map(close_session, sessions)

    def _is_consistency_global(self, session: Session) -> bool:
        if self._has_global_consistency is None:
            self._has_global_consistency = False
            with contextlib.suppress(errors.Error), session.handle.cursor() as cursor:
                cursor.execute("show parameters like 'READ_CONSISTENCY_MODE' in account")
                index = [column.name.lower() for column in cursor.description].index("value")
                self._has_global_consistency = [row[index] for row in cursor] == ["GLOBAL"]
        return self._has_global_consistency

    def _log_in(self) -> Any:
        """The connector retries network errors itself. The profile selects further retries."""
        output = self._output
        retryable: type[Exception] = errors.InternalError
        if output.get("retry_all") or output.get("retry_on_database_errors"):
            retryable = errors.Error if output.get("retry_all") else errors.DatabaseError
        attempt = 0
        while True:
            attempt += 1
            try:
                token = (
                    {"token": _fetch_access_token(output)} if "oauth_client_id" in output else {}
                )
                return snowflake.connector.connect(**self._settings | token)
            except (errors.Error, OSError, ValueError, TypeError) as error:
                if attempt > output.get("connect_retries", 1) or not isinstance(error, retryable):
                    cause = getattr(error, "raw_msg", error)
                    failure = DatabaseError(f"cannot log in to Snowflake at {self.host}: {cause}")
                    failure.hint = "check the target in profiles.yml"
                    raise failure from None
            time.sleep(output.get("connect_timeout", attempt**2))


def close_session(session: Session) -> None:
    with contextlib.suppress(errors.Error):
        session.handle.close(retry=False)


def _fetch_access_token(output: JsonDict) -> str:
    """Exchange the refresh token. Access tokens are short-lived, so each login gets its own."""
    port = f":{output['port']}" if "port" in output else ""
    address = f"{output.get('protocol', 'https')}://{profile.get_host(output)}{port}"
    client = (str(output[key]) for key in ("oauth_client_id", "oauth_client_secret"))
    credentials = ":".join(map(urllib.parse.quote_plus, client)).encode()
    form = {"grant_type": "refresh_token", "refresh_token": output["token"]}
    request = urllib.request.Request(
        f"{address}/oauth/token-request", urllib.parse.urlencode(form).encode()
    )
    request.add_unredirected_header(
        "Authorization", f"Basic {base64.b64encode(credentials).decode()}"
    )
    if proxy_host := output.get("proxy_host"):
        request.set_proxy(f"{proxy_host}:{output.get('proxy_port', 80)}", "http")
    with urllib.request.urlopen(request, timeout=TOKEN_TIMEOUT_SECONDS) as response:
        if not (token := json.load(response).get("access_token")):
            raise ValueError("the reply to the refresh `token` has no access token")
    register_secret(token)
    return str(token)
