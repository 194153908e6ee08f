"""Google's client for one target: its errors, its retries and its metadata requests."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from google.api_core import exceptions
from google.api_core.client_info import ClientInfo
from google.api_core.client_options import ClientOptions
from google.auth.exceptions import GoogleAuthError

from mkgen.engines.bigquery.credentials import create_credentials
from mkgen.engines.bigquery.driver import bigquery
from mkgen.errors import DatabaseError
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName

DEFAULT_REQUEST_TIMEOUT_SECONDS = 60
DEFAULT_RETRY_DEADLINE_SECONDS = 120
MAX_CONCURRENT_REQUESTS = 10  # the size of the client's connection pool
# For more relations of one dataset, one query is faster than a request for each.
MAX_INDIVIDUAL_REQUESTS = 10
PAGE_SIZE = 1000
UNREADABLE_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_ERROR_POSITION = re.compile(r"\s+at \[(\d+):\d+\]")


class ApiError(DatabaseError):
    """BigQuery has refused a request, or a job has failed."""

    status: int | None = None  # of the HTTP response
    reason = ""  # as in BigQuery's table of error messages


def create_api_error(details: JsonDict, sql: str = "", line_offset: int = 0) -> ApiError:
    """`details` is an ErrorProto. `line_offset` lines of the job's query preceded `sql`."""
    message = str(details.get("message"))
    position = _ERROR_POSITION.search(message)
    line = int(position[1]) - line_offset if position else 0
    error = ApiError(_ERROR_POSITION.sub("", message), sql, line if line > 0 else None)
    error.reason = str(details.get("reason") or "")
    if error.reason == "bytesBilledLimitExceeded":
        error.hint = "read fewer bytes, or raise `maximum_bytes_billed` in profiles.yml"
    return error


@contextlib.contextmanager
def translate_errors(sql: str = "", line_offset: int = 0) -> Iterator[None]:
    try:
        yield
    except exceptions.GoogleAPICallError as cause:
        details = next((e for e in cause.errors if isinstance(e, dict)), {"message": cause.message})
        error = create_api_error(details, sql, line_offset)
        error.status = cause.code
        if error.status == HTTPStatus.UNAUTHORIZED:
            error.hint = "check the login of the target in profiles.yml"
        raise error from None
    except GoogleAuthError as cause:
        failure = DatabaseError(f"cannot log in to BigQuery: {cause}")
        failure.hint = "check the login of the target in profiles.yml"
        raise failure from None
    except (exceptions.RetryError, OSError) as cause:
        failure = DatabaseError(f"no response from BigQuery: {getattr(cause, 'cause', cause)}")
        failure.hint = "check the target in profiles.yml, or run again when BigQuery is reachable"
        raise failure from None


def _is_rate_limit(error: Exception) -> bool:
    details = error.errors if isinstance(error, exceptions.GoogleAPICallError) else []
    return any(isinstance(e, dict) and e.get("reason") == "rateLimitExceeded" for e in details)


def get_reference(name: RelationName) -> bigquery.TableReference:
    return bigquery.DatasetReference(name.database, name.schema).table(name.identifier)


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        return list(executor.map(function, items))


class Api:
    """Thread-safe. Metadata requests are free, and take a fraction of the time of a job."""

    def __init__(self, output: JsonDict) -> None:
        self.output = output
        self.client: Any = bigquery.Client(
            output["execution_project"],
            create_credentials(output),
            client_info=ClientInfo(user_agent="mkgen"),
            client_options=ClientOptions(
                api_endpoint=output.get("api_endpoint"),
                quota_project_id=output.get("quota_project"),
            ),
        )
        deadline = output.get("job_retry_deadline_seconds") or DEFAULT_RETRY_DEADLINE_SECONDS
        # Keyword arguments of the client's methods. Every request must be safe to repeat.
        self.request_options: dict[str, Any] = {
            "retry": bigquery.DEFAULT_RETRY.with_timeout(deadline),
            "timeout": output.get("job_creation_timeout_seconds")
            or DEFAULT_REQUEST_TIMEOUT_SECONDS,
        }
        self._access_lock = threading.Lock()

    def send_request(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`method` is one of `client`. `kwargs` override `request_options`."""
        with translate_errors():
            return method(*args, **(self.request_options | kwargs))

    def list_items(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
        with translate_errors():
            return list(self.send_request(method, *args, page_size=PAGE_SIZE, **kwargs))

    def find_table(self, name: RelationName) -> JsonDict | None:
        """Return the REST API's resource for a relation of any type."""
        with suppress_statuses(HTTPStatus.NOT_FOUND):
            return dict(self.send_request(self.client.get_table, get_reference(name)).to_api_repr())
        return None

    def read_table(self, name: RelationName) -> JsonDict:
        """Like `find_table`, but the result is empty if it is missing or not readable."""
        with suppress_statuses(*UNREADABLE_STATUSES):
            return self.find_table(name) or {}
        return {}

    def get_table(self, name: RelationName) -> JsonDict:
        if (table := self.find_table(name)) is None:
            raise DatabaseError(f"Not found: Table {'.'.join(name)}")
        return table

    def patch_table(self, name: RelationName, changes: JsonDict, etag: str | None = None) -> None:
        """With `etag`, the request fails if the table has changed since that was read."""
        resource = changes | {"tableReference": get_reference(name).to_api_repr(), "etag": etag}
        table = bigquery.Table.from_api_repr(resource)
        self.send_request(self.client.update_table, table, list(changes))

    def delete_table(self, name: RelationName) -> None:
        self.send_request(self.client.delete_table, get_reference(name), not_found_ok=True)

    def delete_table_once(self, name: RelationName) -> None:
        """The request is repeated only after a rate limit, which proves that it had no effect."""
        retry = self.request_options["retry"].with_predicate(_is_rate_limit)
        reference = get_reference(name)
        self.send_request(self.client.delete_table, reference, not_found_ok=True, retry=retry)

    def get_dataset(self, project: str, dataset: str) -> Any:
        reference = bigquery.DatasetReference(project, dataset)
        return self.send_request(self.client.get_dataset, reference)

    def create_dataset(self, project: str, name: str) -> None:
        """An existing dataset needs no permission to create one."""
        with suppress_statuses(HTTPStatus.NOT_FOUND):
            self.get_dataset(project, name)
            return
        dataset = bigquery.Dataset(bigquery.DatasetReference(project, name))
        if location := self.output["location"]:
            dataset.location = location
        self.send_request(self.client.create_dataset, dataset, exists_ok=True)

    def add_access_entry(self, project: str, name: str, entry: JsonDict) -> None:
        """The update replaces the whole list, so it is conditional on the dataset's etag."""
        with self._access_lock:
            dataset = self.get_dataset(project, name)
            entries = dataset.access_entries
            if not any(entry.items() <= existing.to_api_repr().items() for existing in entries):
                dataset.access_entries = [*entries, bigquery.AccessEntry.from_api_repr(entry)]
                self.send_request(self.client.update_dataset, dataset, ["access_entries"])


@contextlib.contextmanager
def suppress_statuses(*statuses: HTTPStatus) -> Iterator[None]:
    """Rate limits and quotas share status 403 with missing permissions, and are not suppressed."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses or error.reason in ("rateLimitExceeded", "quotaExceeded"):
            raise


@contextlib.contextmanager
def suppress_invalid() -> Iterator[None]:
    """Suppress only the errors that say that the statement cannot work as it is."""
    try:
        yield
    except ApiError as error:
        if error.reason not in ("invalid", "invalidQuery", "notFound", "notImplemented"):
            raise
