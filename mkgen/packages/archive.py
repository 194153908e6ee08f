"""Extracts a package's .tar.gz within size limits, and never outside the destination."""

import gzip
import io
import os
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from mkgen.errors import MkgenError

MAX_EXTRACTED_BYTES = 2**30
MAX_FILE_COUNT = 50_000


def extract_archive(content: bytes, destination: Path) -> Path:
    """Return the single top-level directory. The caller must run `remove_escaping_links` on it."""
    try:
        # Decompressing first also bounds the headers, which tarfile reads into memory.
        with tempfile.TemporaryFile(dir=destination.parent) as tar_file:
            with gzip.open(io.BytesIO(content)) as stream:
                while chunk := stream.read(2**20):
                    tar_file.write(chunk)
                    _check_size(tar_file.tell())
            tar_file.seek(0)
            with tarfile.open(fileobj=tar_file, mode="r:") as archive:
                # Symlinks are created last, so that no file is written through one.
                members = sorted(_list_members(archive), key=tarfile.TarInfo.issym)
                archive.extractall(destination, members, filter=_filter_member)
    except tarfile.FilterError as error:
        raise MkgenError(f"the archive's {error.tarinfo.name!r} is outside its directory") from None
    except tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, KeyError, RecursionError:
        raise MkgenError("the download is not a valid .tar.gz archive") from None
    roots = [path for path in destination.glob("*") if path.is_dir(follow_symlinks=False)]
    if (destination / "dbt_project.yml").exists() or len(roots) != 1:
        raise MkgenError("the archive must have one top-level directory, which is the package")
    return roots[0]


def remove_escaping_links(directory: Path) -> list[str]:
    """Delete and return the symlinks that leave `directory`: they could expose the user's files."""
    root = directory.resolve()
    links = [path for path in directory.rglob("*") if path.is_symlink()]
    escaping_links = [link for link in links if not _is_internal_link(link, root)]
    for link in escaping_links:
        link.unlink()
    return [str(link.relative_to(directory)) for link in escaping_links]


def _is_internal_link(link: Path, root: Path) -> bool:
    # A link that leaves `root` and re-enters it by name would escape once `root` is moved.
    target = os.path.normpath(link.parent.resolve().relative_to(root) / link.readlink())
    return not target.startswith(("..", "/")) and Path(os.path.realpath(link)).is_relative_to(root)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_EXTRACTED_BYTES:
        raise MkgenError(f"the extracted size exceeds the limit of {MAX_EXTRACTED_BYTES >> 20} MiB")


def _list_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the files and links. Sparse files and hard links count at their full size."""
    byte_count = 0
    for member_count, member in enumerate(archive, 1):
        if member_count > MAX_FILE_COUNT:
            raise MkgenError(f"the archive exceeds the limit of {MAX_FILE_COUNT:,} files")
        if member.name.startswith("/") or ".." in member.name.split("/"):
            raise tarfile.OutsideDestinationError(member, member.name)
        if member.issym():
            yield member
        elif (member.isfile() or member.islnk()) and (stream := archive.extractfile(member)):
            byte_count += stream.seek(0, os.SEEK_END)
            _check_size(byte_count)
            yield member


def _filter_member(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
    if not member.issym():
        return tarfile.data_filter(member, destination).replace(mtime=time.time())
    # Check only the symlink's location: an escaping target is a warning, not an error.
    filtered_member = tarfile.data_filter(member.replace(linkname="."), destination)
    return filtered_member.replace(linkname=member.linkname)
