"""The modules in a folder that `--xla_dump_to` filled, or in any folder of programs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.names import Namespace
from hlo2graph.readers.forms import recorded
from hlo2graph.readers.forms.choice import Candidate
from hlo2graph.xla.recorder.sitecustomize import SUFFIX

# XLA writes a module at several stages, among files that hold none. Only names tie them together.
_DUMPED = re.compile(
    r"(?:\d+\.)?module_(?:(?P<id>\d+)\.)?(?P<name>.+?)\."
    r"(?P<stage>before_optimizations|(?:sm_\d+\.)?\w*after_optimizations"
    r"|execution_\d+\.hlo_snapshot|snapshot\.-?\d+)"
    r"(?P<suffix>\.txt|(?:\.hlo)?\.pb|(?:\.hlo)?\.pbtxt)(?:\.gz)?"
)


def modules(
    folder: Path, holds_program: Callable[[Path], bool], read: Callable[[Path], Module]
) -> list[Candidate]:
    """One entry for each module, largest first, at the stage that converts best."""
    root = folder.resolve()
    try:
        paths = sorted(path for path in folder.iterdir() if path.is_file())
    except OSError as error:
        raise ConversionError(f"cannot read {str(folder)!r}: {error.strerror}") from None
    paths = [path for path in paths if path.resolve().is_relative_to(root)]
    ids = Namespace(".")
    others = ((str(n), x.name, x, None) for n, x in enumerate(filter(holds_program, paths)))
    found = [
        Candidate(ids.claim(id_), name, path.stat().st_size, partial(read, path), path, values)
        for id_, name, path, values in list(_dumped(paths, read)) or others
    ]
    return sorted(found, key=lambda candidate: -candidate.size)


def _dumped(
    paths: list[Path], read: Callable[[Path], Module]
) -> Iterator[tuple[str, str, Path, Callable[[Module], Module] | None]]:
    matches = {path: match for path in paths if (match := _DUMPED.fullmatch(path.name))}
    ids = {match["name"]: match["id"] for match in matches.values() if match["id"]}
    stages: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in sorted(matches, key=lambda path: _preference(matches[path])):
        id_, name = matches[path].group("id", "name")
        stages[id_ or ids.get(name, "0"), name].append(path)
    present = set(paths)
    for (id_, name), (best, *others) in sorted(stages.items()):
        values: Callable[[Module], Module] | None = None
        if (record := best.with_name(f"module_{id_}.{name}{SUFFIX}")) in present:
            values = partial(recorded.from_capture, record=record)
        elif snapshots := [x for x in (best, *others) if "snapshot" in matches[x]["stage"]]:
            values = partial(recorded.from_snapshots, paths=snapshots, read=read)
        yield str(int(id_)), name, best, values


def _preference(match: re.Match[str]) -> tuple[bool, bool]:
    """A proto before text, which lacks large constants; then the module before optimization."""
    return match["suffix"] == ".txt", match["stage"] != "before_optimizations"
