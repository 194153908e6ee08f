"""Redacts credentials from artifacts."""

from typing import Any

from mkgen.errors import redact_secrets, register_named_value
from mkgen.model.node import JsonDict
from mkgen.planning.loaded_project import LoadedProject
from mkgen.util.redaction import MASK, is_credential_name, mask_embedded_credentials


def register_profile_secrets(project: LoadedProject) -> None:
    """Register the profile's passwords, which loading a cached plan does not read."""
    _ = project.profile_output


def mask_credentials(values: JsonDict) -> JsonDict:
    """Return vars or macro arguments with the credentials masked, as identified by their names.

    Also registers them for `redact_secrets`, unless they are short enough to occur by chance.
    """
    return {name: _mask_value(str(name), value) for name, value in values.items()}


def _mask_value(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return mask_credentials(value)
    if isinstance(value, list | tuple):
        return [_mask_value(name, item) for item in value]
    if not value or isinstance(value, bool):
        return value
    register_named_value(name, str(value))
    if is_credential_name(name):
        return MASK
    return mask_embedded_credentials(redact_secrets(value)) if isinstance(value, str) else value


def redact_values(value: Any) -> Any:
    """Redact each nested string. In encoded JSON, a secret could be escaped or be part of a key."""
    if isinstance(value, dict):
        return {key: redact_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(item) for item in value]
    return redact_secrets(value) if isinstance(value, str) and value else value
