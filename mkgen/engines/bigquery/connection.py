"""Runs one node's statements as jobs. BigQuery has no connections, so the state is kept here."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from mkgen.engines.bigquery import scripts
from mkgen.engines.bigquery.api import ApiError, get_reference, translate_errors
from mkgen.engines.bigquery.data_types import convert_fields
from mkgen.engines.bigquery.dialect import DIALECT
from mkgen.engines.bigquery.driver import bigquery
from mkgen.engines.bigquery.jobs import JobRequest, JobRunner
from mkgen.engines.connection import Connection, QueryResult, Row
from mkgen.engines.record_storage import RECORDS_SCHEMA
from mkgen.errors import MkgenError
from mkgen.model.relation_name import RelationName
from mkgen.sql.dialect import Schema

JOB_CONFIGS = ("job_execution_timeout_seconds", "reservation")  # a node may override these
_ROWLESS_STATEMENTS = ("CREATE", "DROP", "ALTER", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE")


class JobConnection(Connection):
    def __init__(self, jobs: JobRunner) -> None:
        super().__init__(DIALECT)
        self.api = jobs.api
        self.settings = dict(jobs.api.output)
        self._jobs = jobs
        self._definitions = scripts.Definitions()
        self._cancel_event = threading.Event()

    def execute(self, sql: str) -> QueryResult:
        schema, rows = self._run_query(sql)
        return QueryResult([name for name, _ in schema], list(rows))

    def stream_rows(self, sql: str) -> Iterator[Row]:
        return self._run_query(sql)[1]

    def describe_query(self, sql: str) -> Schema:
        """The dry run of a script has no schema, so that one runs for no rows, which is free."""
        if self._definitions.format_prefix(DIALECT.parse_statements(sql)):
            return self._run_query(f"select * from ({sql}\n) where false limit 0")[0]
        return convert_fields(field.to_api_repr() for field in self.run_dry(sql).schema or ())

    def run_dry(self, sql: str) -> Any:
        """Return the client's job, which has statistics but no id."""
        with translate_errors(sql):
            config = bigquery.QueryJobConfig(dry_run=True, use_query_cache=False)
            job = self._send_query(sql, config, None)
        if job.error_result:
            raise ApiError(job.error_result["message"], sql)
        return job

    def cancel(self) -> None:
        self._cancel_event.set()

    def close(self) -> None:
        pass

    def copy_table(self, source: RelationName, target: RelationName, replaces: bool) -> None:
        """Atomic and free. Either name may have a partition decorator."""
        config = bigquery.CopyJobConfig()
        config.write_disposition = "WRITE_TRUNCATE" if replaces else "WRITE_EMPTY"
        references = map(get_reference, (source, target))
        copy = functools.partial(self.api.client.copy_table, *references)
        self._run_table_job(functools.partial(copy, **self.api.request_options), config, source)

    def load_json(self, path: str, target: RelationName) -> None:
        """Append the lines of a file to an existing table. This is free."""
        config = bigquery.LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON")
        config.create_disposition, config.write_disposition = "CREATE_NEVER", "WRITE_APPEND"
        options = {"rewind": True, "timeout": self.api.request_options["timeout"]}
        load = functools.partial(self.api.client.load_table_from_file, **options)
        with open(path, "rb") as file:
            self._run_table_job(
                functools.partial(load, file, get_reference(target)), config, target
            )

    def _run_table_job(self, send: Callable[..., Any], config: Any, table: RelationName) -> None:
        """The job must name the encryption key, which is that of `table`."""
        resource = self.api.get_table(table._replace(identifier=table.identifier.partition("$")[0]))
        if key := resource.get("encryptionConfiguration", {}).get("kmsKeyName"):
            config.destination_encryption_configuration = bigquery.EncryptionConfiguration(key)
        self._apply_timeout(config)
        location = self.settings["location"] or resource.get("location")
        send = functools.partial(send, job_config=config, location=location)
        self._run_job(JobRequest(lambda job_id: send(job_id=job_id), location))

    def _run_job(self, request: JobRequest) -> Any:
        self._cancel_event = threading.Event()
        request = request._replace(timeout_seconds=self._get_timeout())
        return self._jobs.run_job(request, self._cancel_event)

    def _run_query(self, sql: str) -> tuple[Schema, Iterator[Row]]:
        statements = DIALECT.parse_statements(sql)
        definition_count = scripts.count_leading_definitions(statements)
        self._definitions.add_statements(statements[:definition_count])
        if definition_count == len(statements):
            return (), iter(())
        prefix = self._definitions.format_prefix(statements)
        if definition_count:
            sql = sql[_find_statement(sql, definition_count) :]
        send = functools.partial(self._send_query, prefix + sql, self._create_query_config())
        is_atomic = len(statements) == definition_count + 1
        is_atomic &= DIALECT.get_first_keyword(sql) not in ("call", "execute")
        location, line_offset = self._get_location(sql), prefix.count("\n")
        job = self._run_job(JobRequest(send, location, None, is_atomic, sql, line_offset))
        if (job.statement_type or "").startswith(_ROWLESS_STATEMENTS):
            return (), iter(())
        result = self.api.send_request(job.result, job_retry=None)
        return convert_fields(f.to_api_repr() for f in result.schema), _iterate_rows(result)

    def _create_query_config(self) -> Any:
        config = bigquery.QueryJobConfig()
        config.priority = (self.settings["priority"] or "interactive").upper()
        if byte_limit := self.settings["maximum_bytes_billed"]:
            config.maximum_bytes_billed = byte_limit
        if reservation := self.settings.get("reservation"):
            config.reservation = reservation
        self._apply_timeout(config)
        return config

    def _get_timeout(self) -> int | None:
        value = self.settings.get("job_execution_timeout_seconds") or 0
        with contextlib.suppress(TypeError, ValueError):
            return int(value) or None
        raise MkgenError(f"`job_execution_timeout_seconds` must be a whole number, got {value!r}")

    def _apply_timeout(self, config: Any) -> None:
        if timeout := self._get_timeout():
            config.job_timeout_ms = timeout * 1000

    def _get_location(self, sql: str) -> str | None:
        """Targets in other locations share the dataset of the records. BigQuery infers its own."""
        return None if f".`{RECORDS_SCHEMA}`." in sql else self.settings["location"]

    def _send_query(self, sql: str, config: Any, job_id: str | None) -> Any:
        options = self.api.request_options | {"location": self._get_location(sql)}
        return self.api.client.query(sql, config, job_id=job_id, job_retry=None, **options)


def _find_statement(sql: str, index: int) -> int:
    """Return the offset of a non-empty statement."""
    offsets, is_start = [], True
    for token, offset in DIALECT.tokenize(sql):
        if is_start and token != ";":
            offsets.append(offset)
        is_start = token == ";"
    return offsets[index]


def _iterate_rows(result: Any) -> Iterator[Row]:
    with translate_errors():
        for row in result:
            yield tuple(row)
