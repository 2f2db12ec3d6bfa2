"""Replacing a user's file without ever losing what it held."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path


class ChangedMeanwhile(Exception):
    pass


def replace_with_backup(path: Path, old: bytes, new: bytes) -> Path:
    """Atomic. Returns the backup's path."""
    path = path.resolve()  # replace the file, not a link to it
    made: list[Path] = []
    try:
        descriptor, name = tempfile.mkstemp(prefix=f".{path.name[:100]}.", dir=path.parent)
        made.append(Path(name))
        _fill(descriptor, Path(name), new, like=path)
        descriptor, backup = _new_backup(path)
        made.append(backup)
        _fill(descriptor, backup, old, like=path)
        if path.read_bytes() != old:
            raise ChangedMeanwhile
        os.replace(name, path)
    except (OSError, ChangedMeanwhile):
        for leftover in made:
            leftover.unlink(missing_ok=True)
        raise
    return backup


def _new_backup(path: Path) -> tuple[int, Path]:
    numbers = itertools.count()
    while True:
        backup = path.with_name(f"{path.name}.bak" + (f".{number}" if (number := next(numbers)) else ""))
        with contextlib.suppress(FileExistsError):
            return os.open(backup, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600), backup


def _fill(descriptor: int, path: Path, data: bytes, like: Path) -> None:
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
    status = like.stat()
    with contextlib.suppress(PermissionError, AttributeError):  # only root may, and only root needs to
        os.chown(path, status.st_uid, status.st_gid)
    shutil.copymode(like, path)
