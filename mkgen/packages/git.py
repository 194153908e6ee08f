"""Checks out one revision of a git repository without writing its URL to disk."""

import os
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from mkgen.errors import MkgenError
from mkgen.packages.entries import strip_credentials

# git sets these in a hook, where they would redirect the commands to the user's repository.
REPOSITORY_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}
)


def check_out_revision(url: str, revision: str, work_tree: Path) -> str:
    """Return the commit hash. A tag takes precedence over a branch of the same name."""
    if re.search(r"^[-+^]|[:*\s]", revision):
        raise MkgenError(f"{revision!r} is not a branch, a tag or a commit")
    work_tree.mkdir()
    with tempfile.TemporaryDirectory(dir=work_tree.parent) as repository:
        run_git = partial(_run_git, f"--git-dir={repository}", url=url)
        run_git("init", "--quiet", "--bare")
        # FETCH_HEAD would contain the URL.
        options = ("--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head")
        run_git("fetch", *options, "--", url, f"{revision}:refs/requested")
        commit = run_git("rev-parse", "refs/requested^{commit}")
        run_git(f"--work-tree={work_tree}", "read-tree", "--reset", "-u", commit)
    return commit


def _run_git(*arguments: str, url: str) -> str:
    environment = {name: os.environ[name] for name in os.environ.keys() - REPOSITORY_VARIABLES}
    try:
        result = subprocess.run(
            ["git", *arguments], env=environment, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise MkgenError("git is not installed") from None
    if result.returncode:
        stderr = strip_credentials(result.stderr).replace(strip_credentials(url), "the repository")
        hint = "check the URL, your access, and that `revision` is a branch, tag or full commit"
        raise MkgenError(f"git failed: {' '.join(stderr.split())}", hint=hint)
    return result.stdout.strip()
