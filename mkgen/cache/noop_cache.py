"""The cached output of a no-op run. Standard library only, and no database is opened.

When a request leaves all of its nodes up to date, the observations that they depend on are stored.
While those are unchanged, the same request needs neither a plan nor a second make.
"""

import marshal

from mkgen.cache.authentication import compute_keyed_digest
from mkgen.cache.files import CACHE_DIRECTORY, read_cache, save_cache
from mkgen.cache.input_snapshot import InputSnapshot, Observations
from mkgen.errors import redact_secrets
from mkgen.model.request import BuildRequest


def read_output(request: BuildRequest, snapshot: InputSnapshot) -> str | None:
    """Return the cached output of `request`, or None if there is none or an input has changed."""
    if (content := read_cache(_get_cache_path(request))) is None:
        return None
    observations, output = marshal.loads(content)
    if not snapshot.is_unchanged(observations):
        return None
    snapshot.save_file_digests()
    return str(output)


def save_output(request: BuildRequest, observations: Observations, output: str) -> None:
    # The output of `names` is make's input, in which a mask would be used as a name.
    output = output if request.command == "names" else redact_secrets(output)
    save_cache(_get_cache_path(request), marshal.dumps((observations, output)))


def _get_cache_path(request: BuildRequest) -> str:
    fields = [sorted(field) if isinstance(field, frozenset) else field for field in request]
    return f"{CACHE_DIRECTORY}/noop/{compute_keyed_digest(fields)}"
