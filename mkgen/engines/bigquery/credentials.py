"""Creates Google's credentials for each `method` of the profile."""

import base64
import json
import os
from dataclasses import dataclass, field
from typing import Any

import google.auth
import requests
from google.auth import exceptions, identity_pool, impersonated_credentials
from google.oauth2 import credentials, service_account

from mkgen.errors import MkgenError, register_secret
from mkgen.model.node import JsonDict

DEFAULT_SCOPES = tuple(
    f"https://www.googleapis.com/auth/{name}"
    for name in ("bigquery", "cloud-platform", "drive", "userinfo.email")
)
TOKEN_TIMEOUT_SECONDS = 60


@dataclass
class EntraTokenSupplier(identity_pool.SubjectTokenSupplier):
    """Google's client calls this only when its own access token has expired."""

    url: str
    form_data: str = field(repr=False)

    def get_subject_token(self, context: object, request: object) -> str:
        headers = {"content-type": "application/x-www-form-urlencoded"}
        response = requests.post(
            self.url, self.form_data, headers=headers, timeout=TOKEN_TIMEOUT_SECONDS
        )
        if not response.ok or not (token := response.json().get("access_token")):
            raise MkgenError(f"`token_endpoint` returned no token (HTTP {response.status_code})")
        return str(token)


def create_credentials(output: JsonDict) -> Any:
    scopes = list(output.get("scopes") or DEFAULT_SCOPES)
    try:
        source = _create_source_credentials(output, scopes)
    except (exceptions.GoogleAuthError, OSError, ValueError, TypeError) as error:
        message = f"cannot use the method '{output['method']}': {error}"
        is_default = output["method"] == "oauth"
        hint = "run `gcloud auth application-default login`" if is_default else None
        raise MkgenError(message, hint=hint or "check the target in profiles.yml") from None
    if account := output.get("impersonate_service_account"):
        return impersonated_credentials.Credentials(source, account, scopes)
    return source


def _create_source_credentials(output: JsonDict, scopes: list[str]) -> Any:
    accounts = service_account.Credentials
    match output["method"]:
        case "oauth":
            return google.auth.default(scopes=scopes)[0]
        case "service-account":
            path = os.path.expanduser(output["keyfile"])
            return accounts.from_service_account_file(path, scopes=scopes)
        case "service-account-json":
            return accounts.from_service_account_info(_parse_key(output), scopes=scopes)
        case "oauth-secrets":
            keys = ("token", "refresh_token", "client_id", "client_secret", "token_uri")
            return credentials.Credentials(**{key: output.get(key) for key in keys}, scopes=scopes)
    endpoint = output["token_endpoint"]
    supplier = EntraTokenSupplier(endpoint["request_url"], endpoint["request_data"])
    return identity_pool.Credentials(
        audience=output["workload_pool_provider_path"],
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        subject_token_supplier=supplier,
        service_account_impersonation_url=output.get("service_account_impersonation_url"),
        scopes=scopes,
    )


def _parse_key(output: JsonDict) -> JsonDict:
    """`keyfile_json` is a mapping, or its JSON in base64."""
    value = output["keyfile_json"]
    key = dict(json.loads(base64.b64decode(value)) if isinstance(value, str) else value)
    # An environment variable usually has the key on one line.
    key["private_key"] = str(key.get("private_key", "")).replace("\\n", "\n")
    register_secret(key["private_key"])
    return key
