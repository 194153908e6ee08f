"""Validates dbt-bigquery's profile. `credentials.py` passes its login to Google's client."""

from mkgen.engines import profiles
from mkgen.engines.search_path import qualify_key
from mkgen.errors import MkgenError, register_secret, suggest_name
from mkgen.model.node import JsonDict
from mkgen.model.relation_name import RelationName
from mkgen.model.sql_analysis import NameParts

ALIASES = {
    "project": "database",
    "dataset": "schema",
    "retries": "job_retries",
    "timeout_seconds": "job_execution_timeout_seconds",
    "dataproc_region": "compute_region",
}
INTEGER_KEYS = (
    *("maximum_bytes_billed", "job_retries", "job_retry_deadline_seconds"),
    *("job_creation_timeout_seconds", "job_execution_timeout_seconds"),
)
KEYS = frozenset(
    {"type", "threads", "method", "database", "schema", "execution_project", "quota_project"}
    | {"location", "api_endpoint", "priority", "reservation", "job_link_info_level_log"}
    | {"impersonate_service_account", "scopes", *INTEGER_KEYS}
    # As in dbt, a method reads only its own settings.
    | {"keyfile", "keyfile_json", "token", "refresh_token", "client_id", "client_secret"}
    | {"token_uri", "workload_pool_provider_path", "service_account_impersonation_url"}
    | {"token_endpoint"}
    # These apply only to Python models, which are an error on this engine.
    | {"compute_region", "dataproc_cluster_name", "dataproc_batch", "gcs_bucket"}
    | {"submission_method"}
)
REQUIRED_KEYS_BY_METHOD = {
    "oauth": (),
    "oauth-secrets": ("refresh_token", "client_id", "client_secret", "token_uri"),
    "service-account": ("keyfile",),
    "service-account-json": ("keyfile_json",),
    "external-oauth-wif": ("workload_pool_provider_path", "token_endpoint"),
}


def complete_profile(output: JsonDict) -> JsonDict:
    settings = {ALIASES.get(key, key): value for key, value in output.items() if value is not None}
    for key in sorted(settings.keys() - KEYS):
        hint = suggest_name(key, {*KEYS, *ALIASES}) or "remove it"
        raise MkgenError(f"`{key}` is not supported in this bigquery target", hint=hint)
    names = {"project": settings.get("database"), "dataset": settings.get("schema")}
    profiles.require_keys(settings | names, ("method", *names))
    _validate_login(settings)
    for key in settings.keys() & INTEGER_KEYS:
        if not str(settings[key]).isdecimal():
            raise MkgenError(f"`{key}` must be a whole number")
        settings[key] = int(settings[key])
    if settings.get("priority", "batch") not in ("interactive", "batch"):
        raise MkgenError(f"`priority` must be interactive or batch, got {settings['priority']!r}")
    project, dataset = map(str, names.values())
    defaults = {"location": None, "priority": None, "maximum_bytes_billed": None, "job_retries": 1}
    settings |= {"database": project, "project": project, "schema": dataset, "dataset": dataset}
    return defaults | settings | {"execution_project": settings.get("execution_project") or project}


def _validate_login(settings: JsonDict) -> None:
    if (method := str(settings["method"])) not in REQUIRED_KEYS_BY_METHOD:
        hint = f"use one of: {', '.join(REQUIRED_KEYS_BY_METHOD)}"
        raise MkgenError(f"the method '{method}' is not supported", hint=hint)
    if method != "oauth-secrets" or not settings.get("token"):
        profiles.require_keys(settings, REQUIRED_KEYS_BY_METHOD[method])
    if isinstance(encoded_key := settings.get("keyfile_json"), str):
        register_secret(encoded_key)
    if not isinstance(settings.get("scopes", []), list):
        raise MkgenError("`scopes` must be a list of URLs")
    if method == "external-oauth-wif":
        endpoint = settings["token_endpoint"]
        is_complete = isinstance(endpoint, dict) and {"request_url", "request_data"} <= set(
            endpoint
        )
        if not is_complete or endpoint.get("type") != "entra":
            message = "`token_endpoint` needs `type: entra`, `request_url` and `request_data`"
            raise MkgenError(message)
        register_secret(str(endpoint["request_data"]))


def list_candidate_keys(parts: NameParts, target: JsonDict, view: RelationName | None) -> list[str]:
    """A name without a project is in that of its view, or else in the one that runs the job."""
    project = view.database if view else target["execution_project"]
    return [qualify_key(parts, {"database": project, "schema": target["schema"]})]
