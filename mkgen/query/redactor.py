"""Removes secrets and the values of environment variables from text that may be published."""

import functools
import os
import re

from mkgen.artifacts.secrets import mask_credentials
from mkgen.errors import redact_secrets
from mkgen.planning.loaded_project import LoadedProject
from mkgen.render.values import get_visible_vars
from mkgen.util.redaction import mask_embedded_credentials

_MIN_REDACTED_LENGTH = 4  # a shorter value, such as 1 or no, would match unrelated text


def redact_source_code(text: str) -> str:
    return mask_embedded_credentials(redact_secrets(text))


class Redactor:
    """`redact` also replaces the value of an environment variable by `$NAME`, for rendered text."""

    def __init__(self, project: LoadedProject) -> None:
        plan = project.plan
        self.credential_vars = frozenset(
            name
            for package in plan.packages
            for values in [get_visible_vars(plan.packages, package, project.cli_vars)]
            for name, masked_value in mask_credentials(values).items()
            if masked_value != values[name]
        )
        names = (key.removeprefix("env:") for key in project.observations if key.startswith("env:"))
        # The non-empty environment variables that the project reads.
        self.environment = {name: os.environ[name] for name in sorted(names) if os.getenv(name)}
        public_values = {plan.project.name, *map(plan.target.get, ("name", "database", "schema"))}
        self._placeholders = {
            value: f"${name}"
            for name, value in self.environment.items()
            if len(value) >= _MIN_REDACTED_LENGTH and value not in public_values
        }
        longest_first = sorted(self._placeholders, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self.redact = functools.cache(self._redact_text)  # most texts, such as column names, repeat

    def _redact_text(self, text: str) -> str:
        text = self._pattern.sub(lambda match: self._placeholders[match[0]], redact_secrets(text))
        return redact_source_code(text)
