"""dbt-snowflake's profile, as the arguments of snowflake-connector-python."""

import os

from mkgen.engines import profiles
from mkgen.errors import MkgenError
from mkgen.model.node import JsonDict

ALIASES = {"dbname": "database", "pass": "password"}
CONNECTOR_KEYS = (
    *("user", "password", "token", "role", "warehouse", "database", "schema", "private_key"),
    *("host", "port", "protocol", "proxy_host", "proxy_port", "client_session_keep_alive"),
    *("authenticator", "workload_identity_provider", "workload_identity_entra_resource"),
)
SESSION_PARAMETER_KEYS = ("query_tag", "s3_stage_vpce_dns_name")
BOOLEAN_KEYS = (
    *("client_session_keep_alive", "insecure_mode", "retry_all", "retry_on_database_errors"),
    "reuse_connections",
)
OTHER_KEYS = (
    *("account", "private_key_path", "private_key_passphrase", "revocation_check_mode"),
    *("oauth_client_id", "oauth_client_secret", "connect_retries", "connect_timeout"),
    "platform_detection_timeout_seconds",
)
TOKEN_AUTHENTICATORS = ("oauth", "jwt", "programmatic_access_token")
WORKLOAD_IDENTITY = "workload_identity"
# By default the connector resubmits a statement without limit, even after the lease has expired.
# With its backoff, this many attempts wait for about 30 seconds.
MAX_REQUEST_ATTEMPTS = 6
CHOICES = {
    "revocation_check_mode": ("ADVISORY", "ENABLED", "DISABLED"),
    "workload_identity_provider": ("AWS", "AZURE", "GCP", "OIDC"),
}


def complete_profile(output: JsonDict) -> JsonDict:
    keys = (*CONNECTOR_KEYS, *SESSION_PARAMETER_KEYS, *BOOLEAN_KEYS, *OTHER_KEYS)
    output = profiles.validate_output(output, ALIASES, keys, required_keys=("account",))
    if "retries" in output:
        raise MkgenError("`retries` is not a Snowflake setting", hint="use `connect_retries`")
    output = {key: value for key, value in output.items() if value != ""}
    output["account"] = str(output["account"]).replace("_", "-")
    for key in output.keys() & {"connect_retries", "proxy_port"}:
        if not str(output[key]).isdecimal():
            raise MkgenError(f"`{key}` must be a whole number")
        output[key] = int(output[key])
    for key in output.keys() & BOOLEAN_KEYS:
        if str(output[key]).lower() not in ("true", "false"):
            raise MkgenError(f"`{key}` must be true or false, got {output[key]!r}")
        output[key] = str(output[key]).lower() == "true"
    for key in output.keys() & CHOICES.keys():
        output[key] = str(output[key]).upper()
        if output[key] not in CHOICES[key]:
            raise MkgenError(f"`{key}` must be one of: {', '.join(CHOICES[key])}")
    if output.get("insecure_mode") and output.get("revocation_check_mode") == "ENABLED":
        raise MkgenError("`insecure_mode` contradicts `revocation_check_mode: ENABLED`")
    _check_login(output)
    return output


def _check_login(output: JsonDict) -> None:
    authenticator = get_authenticator(output)
    if authenticator == WORKLOAD_IDENTITY:
        profiles.require_keys(output, ["workload_identity_provider"])
    else:
        profiles.require_keys(
            output, ["token" if authenticator in TOKEN_AUTHENTICATORS else "user"]
        )
    for key, authenticators in {
        "token": (*TOKEN_AUTHENTICATORS, WORKLOAD_IDENTITY),
        "oauth_client_id": ("oauth",),
        "oauth_client_secret": ("oauth",),
        "workload_identity_provider": (WORKLOAD_IDENTITY,),
    }.items():
        if key in output and authenticator not in authenticators:
            hint = f"set `authenticator` to {' or '.join(authenticators)}, or remove `{key}`"
            raise MkgenError(f"`{key}` has no effect with this `authenticator`", hint=hint)
    if output.keys() & {"oauth_client_id", "oauth_client_secret"}:
        profiles.require_keys(output, ["oauth_client_id", "oauth_client_secret"])
    if output.keys() >= {"private_key", "private_key_path"}:
        raise MkgenError("set either `private_key` or `private_key_path`, not both")
    is_azure = output.get("workload_identity_provider") == "AZURE"
    if "workload_identity_entra_resource" in output and not is_azure:
        raise MkgenError("`workload_identity_entra_resource` requires the provider AZURE")


def get_authenticator(output: JsonDict) -> str:
    return str(output.get("authenticator", "")).lower()


def get_host(output: JsonDict) -> str:
    is_in_china = output["account"].partition(".")[2].lower().startswith("cn-")
    domain = f"snowflakecomputing.{'cn' if is_in_china else 'com'}"
    return str(output.get("host") or f"{output['account']}.{domain}")


def build_connector_settings(output: JsonDict) -> JsonDict:
    """With `oauth_client_id`, `token` is a refresh token, which the caller must exchange."""
    settings = {key: output[key] for key in CONNECTOR_KEYS if key in output}
    settings |= {key: str(settings[key]) for key in settings.keys() & {"user", "password"}}
    account, _, region = output["account"].partition(".")
    # The login takes the account's name, without a region or the suffix of a global account.
    account = account.rsplit("-", 1)[0] if region.startswith("global") else account
    settings |= {"account": account, "host": get_host(output)}
    if authenticator := get_authenticator(output):
        settings["client_store_temporary_credential"] = True  # one prompt for all sessions
    if authenticator == "jwt":
        settings["authenticator"] = "oauth"
    if path := output.get("private_key_path"):
        settings["private_key_file"] = os.path.expanduser(path)
    if passphrase := output.get("private_key_passphrase"):
        settings["private_key_password"] = str(passphrase)
    if mode := "DISABLED" if output.get("insecure_mode") else output.get("revocation_check_mode"):
        settings["crl_check_mode"] = mode
    parameters = {key.upper(): str(output[key]) for key in SESSION_PARAMETER_KEYS if key in output}
    return settings | {
        "application": "mkgen",
        "autocommit": True,
        "retry_max_attempts": MAX_REQUEST_ATTEMPTS,
        # Closing a session always ends it, which drops its temporary tables.
        "server_session_keep_alive": False,
        "enable_server_session_keep_alive_auto_detection": False,
        "session_parameters": parameters | {"ABORT_DETACHED_QUERY": "true"},
    }
