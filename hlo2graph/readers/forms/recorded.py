"""The arguments of a dumped module's last call: from `capture --values`, or XLA's snapshots."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, Shape, dtypes
from hlo2graph.readers.forms import containers
from hlo2graph.readers.input.mapped_file import read_file
from hlo2graph.xla.recorder.sitecustomize import ARRAYS

_TYPES = {dtype.name: dtype for dtype in dtypes.BY_NAME.values()}


def from_capture(module: Module, record: Path) -> Module:
    try:
        content = json.loads(bytes(read_file(record)))
        values = [
            np.frombuffer(
                read_file(containers.member(record.parent, ARRAYS, array["file"])),
                _TYPES[array["dtype"]],
            ).reshape(array["dims"])
            for array in content["arrays"]
        ]
        calls, changed = int(content["calls"]), set(content["changed"])
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ConversionError(
            f"the recorded values in {str(record)!r} are damaged: {error!r:.200}",
            fix="capture the program again, or delete that file",
        ) from None
    offered = [Shape(x.dtype, x.shape) for x in values]
    places = containers.places_among([port.shape for port in module.inputs], offered) or []
    pairs = [
        (x.leaf, at) for x, at in zip(module.inputs, places, strict=False) if x.leaf is not None
    ]
    return replace(
        module,
        recorded_inputs={leaf: values[at] for leaf, at in pairs},
        recorded_calls=calls if pairs else 0,
        changed_leaves=frozenset(leaf for leaf, at in pairs if at in changed),
    )


def from_snapshots(module: Module, paths: Sequence[Path], read: Callable[[Path], Module]) -> Module:
    """A snapshot holds the optimized module, which takes the same arguments."""
    paths = sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name))
    try:
        last = read(paths[-1]).recorded_inputs
        first = read(paths[0]).recorded_inputs if len(paths) > 1 else last
    except ConversionError:  # the program was killed while XLA wrote it
        return module
    taken = {port.leaf: (port.shape.dtype, port.shape.dims) for port in module.inputs}
    if taken != {leaf: (x.dtype, x.shape) for leaf, x in last.items()}:
        return module
    changed = (leaf for leaf, x in first.items() if x.tobytes() != last[leaf].tobytes())
    return replace(
        module, recorded_inputs=last, recorded_calls=len(paths), changed_leaves=frozenset(changed)
    )
