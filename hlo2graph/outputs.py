"""Checks that an output may be written where it was asked for."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hlo2graph import files
from hlo2graph.backends.formats import FORMATS, Format
from hlo2graph.errors import ConversionError


def check_output(output: Path, to: Format, sources: Iterable[object]) -> None:
    """Refuse an output that would replace anything but an earlier output."""
    with files.writing(output):
        _check(output, files.place_of(output), to, sources)


def _check(output: Path, place: Path, to: Format, sources: Iterable[object]) -> None:
    if not place.parent.is_dir():
        raise ConversionError(f"the folder {output.parent} does not exist", fix="create it first")
    if not place.exists():
        return
    groups = (each if isinstance(each, list | tuple) else [each] for each in sources)
    for source in itertools.chain.from_iterable(groups):  # the weights may be several files
        if not (files.is_path(source) and os.path.exists(source)):  # noqa: PTH110
            continue
        if _overlaps(place, Path(source).resolve()):
            raise ConversionError(
                f"the output {output} would replace the source {source}", fix=_ANOTHER
            )
    is_folder = bool(to.contents)
    if not (place.is_dir() if is_folder else place.is_file()):
        kind = "folder" if is_folder else "file"
        raise ConversionError(
            f"--to {to.name} writes a {kind}, and {output} is not one", fix=_ANOTHER
        )
    if is_folder and not _holds_only_an_output(place):
        raise ConversionError(f"{output} holds files that hlo2graph did not write", fix=_ANOTHER)


_ANOTHER = "choose another output"


def _overlaps(output: Path, source: Path) -> bool:
    is_part = source in output.parents and output.suffix not in (".onnx", ".tflite")
    return output.samefile(source) or output in source.parents or is_part


def _holds_only_an_output(folder: Path) -> bool:
    held = set(_files_in(folder))
    for patterns in (each.contents for each in FORMATS.values() if each.contents):
        known = {path for pattern in patterns for path in folder.glob(pattern)}
        marked = folder / patterns[0]
        if held <= known and marked in held and b"hlo2graph" in marked.read_bytes():
            return True
    return not held


def _files_in(folder: Path) -> Iterator[Path]:
    """`rglob` would take a folder that it cannot read for an empty one."""
    for entry in folder.iterdir():
        yield from _files_in(entry) if entry.is_dir() and not entry.is_symlink() else [entry]
