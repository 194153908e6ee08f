"""Loads the models, seeds, snapshots, tests, hooks, macros and docs in a package's code files."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from mkgen.errors import find_line
from mkgen.model.configs import is_flag_enabled, to_list
from mkgen.model.node import Macro, Node, Package, ResourceType
from mkgen.project.blocks import BLOCK_KINDS, Block, find_blocks
from mkgen.project.files import ProjectFiles, read_text
from mkgen.project.packages import PROJECT_FILE, RESOURCE_KINDS, PackageTree, join_path
from mkgen.util.resources import TEMPLATE_DIRECTORY

MAX_HASHED_SEED_BYTES = 2**20
FUNCTION_LANGUAGES = {".sql": "sql", ".py": "python", ".js": "javascript"}
_COMMENT = re.compile(r"\{#.*?#\}|/\*.*?\*/|--[^\n]*", re.DOTALL)
_ADAPTER = re.compile(r"""adapter\s*=\s*['"](\w+)""")


def load_nodes(tree: PackageTree) -> Iterator[Node]:
    files, package, project = tree.files, tree.package, tree.project
    for path, relative_path in tree.find_files("function", *FUNCTION_LANGUAGES):
        code, language = files.read_text(path), FUNCTION_LANGUAGES[os.path.splitext(path)[1]]
        node = _create_node(ResourceType.FUNCTION, package, path, relative_path, code)
        yield node._replace(language=language)
    for path, relative_path in tree.find_files("model", ".sql", ".py"):
        if code := files.read_text(path):
            node = _create_node(ResourceType.MODEL, package, path, relative_path, code)
            yield node._replace(language="python") if path.endswith(".py") else node
    for path, relative_path in tree.find_files("seed", ".csv"):
        yield reload_node(files, _create_node(ResourceType.SEED, package, path, relative_path, ""))
    prefix = "" if is_flag_enabled(project, "require_corrected_analysis_fqns") else "analysis/"
    for path, relative_path in tree.find_files("analysis", ".sql"):
        code = files.read_text(path)
        yield _create_node(ResourceType.ANALYSIS, package, path, prefix + relative_path, code)
    for path, relative_path in tree.find_files("test", ".sql"):
        is_singular = not relative_path.startswith(("generic/", "fixtures/"))
        if is_singular and (code := files.read_text(path)):
            yield _create_node(ResourceType.TEST, package, path, relative_path, code)
    for path, relative_path in tree.find_files("snapshot", ".sql"):
        file_checksum = compute_checksum(files.read_text(path))
        for block in _read_blocks(files, path, "snapshot"):
            fqn_path = f"{relative_path[:-4]}/{block.name}.sql"
            line = block.line + block.start_tag.count("\n")
            node = _create_node(ResourceType.SNAPSHOT, package, path, fqn_path, block.body)
            yield node._replace(line=line, checksum=file_checksum)
    yield from _create_operations(package)


def find_ignored_files(files: ProjectFiles, tree: PackageTree) -> Iterator[str]:
    """Yield a warning for each file in a resource directory that defines no resource."""
    expected_blocks = {path: "snapshot" for path, _ in tree.find_files("snapshot", ".sql")}
    for path, kind in (expected_blocks | dict.fromkeys(_list_generic_tests(tree), "test")).items():
        has_blocks = _read_blocks(files, path, *BLOCK_KINDS)
        if not has_blocks and _COMMENT.sub("", files.read_text(path)).strip():
            yield f"{path}:1: the file is ignored; put its SQL in a {{% {kind} NAME %}} block"
    for path, _ in tree.find_files("osi", ".json"):
        yield f"{path}:1: OSI documents are not loaded, so their metrics cannot be selected"


def reload_node(files: ProjectFiles, node: Node) -> Node:
    """Return the unparsed model or seed `node`, updated from its file's current content."""
    if node.resource_type == "seed":
        return node._replace(checksum=_compute_seed_checksum(files, node.path))
    code = files.read_text(node.path)
    return node._replace(code=code, checksum=compute_checksum(code))


def load_macros(files: ProjectFiles, tree: PackageTree) -> Iterator[Macro]:
    paths = [path for path, _ in tree.find_files("macro", ".sql")] + _list_generic_tests(tree)
    return _read_macros(files, tree.package.name, dict.fromkeys(paths))


def load_builtin_macros(files: ProjectFiles, adapter_type: str) -> Iterator[Macro]:
    """Return the shared macros, and those in the subdirectory `adapter_type`."""
    directory = Path(TEMPLATE_DIRECTORY, "macros")
    paths = [*sorted(directory.glob("*.sql")), *sorted((directory / adapter_type).glob("*.sql"))]
    return _read_macros(files, "dbt", list(map(str, paths)))


def load_docs(files: ProjectFiles, tree: PackageTree) -> Iterator[Macro]:
    kinds = "docs" if tree.package.settings.get("docs-paths") else RESOURCE_KINDS
    for path, _ in tree.find_files(kinds, ".md"):
        for block in _read_blocks(files, path, "docs"):
            yield Macro(tree.package.name, block.name, block.body.strip(), path, block.line)


def compute_checksum(code: str) -> str:
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()


def _compute_seed_checksum(files: ProjectFiles, path: str) -> str:
    """dbt hashes a small seed with LF line endings and without surrounding whitespace."""
    file_digest = files.track_input(f"file:{path}")
    if not file_digest or os.path.getsize(path) > MAX_HASHED_SEED_BYTES:
        return file_digest
    with open(path, "rb") as file:
        return hashlib.sha256(b"\n".join(file.read().strip().splitlines())).hexdigest()


def _create_node(kind: ResourceType, package: Package, path: str, fqn_path: str, code: str) -> Node:
    *directories, name = fqn_path.rpartition(".")[0].split("/")
    unique_id, fqn = f"{kind}.{package.name}.{name}", (package.name, *directories, name)
    checksum = compute_checksum(code)
    return Node(unique_id, kind, name, package.name, path, fqn, {}, {}, code, checksum=checksum)


def _create_operations(package: Package) -> Iterator[Node]:
    path = join_path(package.root, PROJECT_FILE)
    for phase in ("on-run-start", "on-run-end"):
        for index, hook in enumerate(to_list(package.settings.get(phase))):
            code = str(hook.get("sql", "") if isinstance(hook, dict) else hook)
            fqn_path = f"hooks/{package.name}-{phase}-{index}.sql"
            line = find_line(read_text(path), phase, code.strip()[:20]) or 1
            node = _create_node(ResourceType.OPERATION, package, path, fqn_path, code)
            yield node._replace(line=line, properties={"index": index}, config={"tags": [phase]})


def _list_generic_tests(tree: PackageTree) -> list[str]:
    test_files = tree.find_files("test", ".sql")
    return [path for path, relative_path in test_files if relative_path.startswith("generic/")]


def _read_blocks(files: ProjectFiles, path: str, *kinds: str) -> list[Block]:
    text = files.read_text(path)
    blocks = files.parse_cache.get_or_compute("blocks", text, partial(find_blocks, path=path))
    return [block for block in blocks if block.kind in kinds]


def _read_macros(files: ProjectFiles, package: str, paths: Iterable[str]) -> Iterator[Macro]:
    for path in paths:
        for block in _read_blocks(files, path, "macro", "test", "data_test", "materialization"):
            name = block.name
            if block.kind == "materialization":
                adapter = _ADAPTER.search(block.start_tag)
                name = f"materialization_{name}_{adapter[1] if adapter else 'default'}"
            elif block.kind != "macro":
                name = f"test_{name}"
            code = block.start_tag + block.body + block.end_tag
            yield Macro(package, name, code, path, block.line)
