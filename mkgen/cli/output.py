"""Terminal output, with secrets redacted."""

import sys

from mkgen.errors import redact_secrets


def print_output(text: str) -> None:
    print(redact_secrets(text), flush=True)


def print_warning(message: str) -> None:
    """Print to stderr, because stdout may be another program's input."""
    print(redact_secrets(f"warning: {message}"), file=sys.stderr, flush=True)
