"""Writes an output whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from hlo2graph import process
from hlo2graph.errors import ConversionError


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at, and on success move it to `path`.

    Files that were written beside the scratch path, such as external data, move with it. If any
    move fails, all that was there before comes back.
    """
    with writing(path), process.cleaning_up():
        target = place_of(path)
        with tempfile.TemporaryDirectory(prefix=".hlo2graph-", dir=target.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / target.name
            written = sorted(new.iterdir(), key=lambda entry: entry.name == target.name)
            for entry in written:
                earlier = target.with_name(entry.name)
                _keep_access(entry, earlier if earlier.exists() else target)
            _move_all(written, target.parent, old)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Whatever the system has against an output becomes an error that names it."""
    try:
        yield
    except OSError as error:
        raise ConversionError(
            f"cannot write {str(path)[:200]}: {error.strerror or error}",
            fix="choose an output in a folder that exists, can be written, and has room",
        ) from error


def place_of(path: Path) -> Path:
    """Where an output goes, once links are followed. Only a file or a folder may be there."""
    place = Path(os.path.realpath(path))
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return place
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ConversionError(f"{path} is a pipe, a socket or a device", "choose another output")
    if Path.cwd().is_relative_to(place):
        raise ConversionError(
            f"writing {path} would replace the working folder",
            fix="name something inside it, such as -o model",
        )
    return place


def _keep_access(new: Path, earlier: Path) -> None:
    """Give a file, or a folder and its files, the owner and permissions of what it replaces."""
    if not earlier.exists() or earlier.is_dir() != new.is_dir():
        return
    for entry in new.iterdir() if new.is_dir() else ():
        _keep_access(entry, earlier / entry.name)
    status = earlier.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(PermissionError, AttributeError):  # Windows has no owners
            os.chown(new, owner, group)
    same_group = new.stat().st_gid == status.st_gid
    new.chmod(stat.S_IMODE(status.st_mode) & ~(0 if same_group else stat.S_IRWXG))


def _move_all(written: list[Path], folder: Path, old: Path) -> None:
    for entry in written:
        if entry.is_file() and (folder / entry.name).is_dir():
            raise IsADirectoryError(f"{entry.name} is a folder")
    if len(written) == 1 and written[0].is_file():
        written[0].replace(folder / written[0].name)
        return
    with contextlib.ExitStack() as undo:
        for entry in written:
            place = folder / entry.name
            if place.exists():
                place.replace(old / entry.name)
                undo.callback((old / entry.name).replace, place)
            entry.replace(place)
            undo.callback(place.replace, entry)
        undo.pop_all()
