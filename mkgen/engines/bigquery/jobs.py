"""Runs jobs so that none runs twice, and finds those that outlive their run.

Each job gets its id before it is sent. BigQuery accepts an id once, so a request whose response was
lost can be repeated. A job is started again, under a new id, only if it is known to have failed.
"""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from mkgen.engines.bigquery.api import (
    Api,
    ApiError,
    create_api_error,
    suppress_statuses,
    translate_errors,
)
from mkgen.engines.connection import Connection
from mkgen.errors import DatabaseError, MkgenError

# The delay before a failed job's first retry. Tables' rate limits apply to any ten seconds.
RETRY_DELAY_SECONDS = {"rateLimitExceeded": 10, "jobRateLimitExceeded": 10}
RETRY_DELAY_SECONDS |= dict.fromkeys(("backendError", "jobBackendError"), 1)
RETRY_DELAY_SECONDS |= dict.fromkeys(("internalError", "jobInternalError"), 1)
MAX_RETRY_DELAY_SECONDS = 60
LOOKUP_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # while a job that is known to exist is not found
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.1, 2.0
TIMEOUT_MARGIN_SECONDS = 30  # BigQuery enforces a job's timeout too, but not while it is queued
_JOB_LOCATION = re.compile(r"Job \S+:([\w-]+)\.mkgen_")


class JobRequest(NamedTuple):
    send: Callable[[str], Any]  # takes the job's id, and returns the client's job
    location: str | None
    timeout_seconds: int | None = None
    is_atomic: bool = True  # a failure leaves no changes, unlike that of a script
    sql: str = ""  # for errors
    line_offset: int = 0


class JobRunner:
    """Thread-safe. It is the lease's `QueryTracker` for the jobs whose ids start with `prefix`."""

    def __init__(self, api: Api, prefix: str) -> None:
        self.api = api
        self.has_orphans = False
        self.has_foreign_orphans = False  # a killed run may have left jobs
        self._prefix = prefix
        self._locations: dict[str, str | None] = {}  # of the jobs that may be running, by id

    def run_job(self, request: JobRequest, cancel_event: threading.Event) -> Any:
        """Return the client's job once it has succeeded."""
        output = self.api.output
        retry_limit, retry_count = output["job_retries"] if request.is_atomic else 0, 0
        deadline = time.monotonic() + (output.get("job_retry_deadline_seconds") or float("inf"))
        while (job := self._run_once(request, cancel_event)).error_result:
            error = create_api_error(job.error_result, request.sql, request.line_offset)
            delay = RETRY_DELAY_SECONDS.get(error.reason, 0) * 2**retry_count
            delay = min(delay, MAX_RETRY_DELAY_SECONDS)
            retry_count += 1
            if not delay or retry_count > retry_limit or time.monotonic() + delay > deadline:
                raise error
            if cancel_event.wait(delay):
                raise MkgenError("interrupted")
        return job

    def _run_once(self, request: JobRequest, cancel_event: threading.Event) -> Any:
        job_id = f"{self._prefix}{os.urandom(12).hex()}"
        self._locations[job_id] = request.location
        try:
            job = self._start_job(request, job_id)
            self._locations[job_id] = job.location
            if self.api.output.get("job_link_info_level_log"):
                query = f"project={job.project}&j=bq:{job.location}:{job_id}&page=queryresults"
                print(f"https://console.cloud.google.com/bigquery?{query}", file=sys.stderr)
            self._wait_for_job(job, request.timeout_seconds, cancel_event)
        except BaseException:
            self.has_orphans = True
            raise
        del self._locations[job_id]
        return job

    def _start_job(self, request: JobRequest, job_id: str) -> Any:
        try:
            with translate_errors(request.sql, request.line_offset):
                return request.send(job_id)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or job_id not in error.message:
                raise
            match = _JOB_LOCATION.search(error.message)
        location = match[1] if match else request.location
        for delay in LOOKUP_DELAYS_SECONDS:
            with suppress_statuses(HTTPStatus.NOT_FOUND):
                return self.api.send_request(self.api.client.get_job, job_id, location=location)
            time.sleep(delay)
        return self.api.send_request(self.api.client.get_job, job_id, location=location)

    def _wait_for_job(self, job: Any, timeout: int | None, cancel_event: threading.Event) -> None:
        start_time = time.monotonic()
        while job.state != "DONE":
            elapsed = time.monotonic() - start_time
            is_overdue = timeout and elapsed > timeout + TIMEOUT_MARGIN_SECONDS
            delay = min(max(elapsed / 10, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
            if is_overdue or cancel_event.wait(delay):
                with contextlib.suppress(DatabaseError):
                    self.api.send_request(job.cancel)
                timeout_message = f"the job exceeded `job_execution_timeout_seconds` of {timeout}"
                raise MkgenError(timeout_message if is_overdue else "interrupted")
            self.api.send_request(job.reload)

    def list_running(self, connection: Connection) -> list[str]:
        if self.has_foreign_orphans:
            self._locations |= self._list_target_jobs()
            self.has_foreign_orphans = False
        elif None in self._locations.values():  # a job in a region is found only by its location
            with contextlib.suppress(MkgenError):
                self._locations |= self._list_target_jobs()
        for job_id, location in list(self._locations.items()):
            state = "DONE"
            with suppress_statuses(HTTPStatus.NOT_FOUND):
                state = self._get_job_state(job_id, location)
            if state == "DONE":
                self._locations.pop(job_id, None)
        return list(self._locations)

    def kill_query(self, connection: Connection, query_id: str) -> None:
        location = self._locations.get(query_id)
        self.api.send_request(self.api.client.cancel_job, query_id, location=location)

    def _get_job_state(self, job_id: str, location: str | None) -> str:
        """Another user's job may be listed, but not readable."""
        with suppress_statuses(HTTPStatus.FORBIDDEN):
            job = self.api.send_request(self.api.client.get_job, job_id, location=location)
            return str(job.state)
        return "RUNNING" if job_id in self._list_target_jobs() else "DONE"

    def _list_target_jobs(self) -> dict[str, str | None]:
        """Listing the pending jobs first misses none that starts to run meanwhile."""
        for all_users in (True, False):
            with suppress_statuses(HTTPStatus.FORBIDDEN):
                return {
                    job.job_id: job.location
                    for state in ("pending", "running")
                    for job in self.api.list_items(
                        self.api.client.list_jobs, all_users=all_users, state_filter=state
                    )
                    if (job.job_id or "").startswith(self._prefix)
                }
        raise MkgenError(
            "a run on this target was killed, and this account may not list the jobs that it left",
            hint="grant bigquery.jobs.list; or, when no job is running, delete the table"
            f" _mkgen.turn_{self._prefix}",
        )
