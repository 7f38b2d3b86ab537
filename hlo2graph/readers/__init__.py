"""Every form of an XLA program, recognised by content and read into one `hlo.Module`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hlo2graph.hlo import Module
from hlo2graph.hlo.module import SOURCE_NOTE
from hlo2graph.readers.binding.dims import fix_dims, split_dims
from hlo2graph.readers.binding.signature import Names, rename
from hlo2graph.readers.input import limits


def load(
    source: Any,
    *,
    weights: Any = None,
    keep_inputs: Sequence[str | int] | None = None,
    random_weights: bool = False,
    dims: Mapping[str, int | str] | None = None,
    input_names: Names | None = None,
    output_names: Names | None = None,
    module: str | int | None = None,
    entry: str | None = None,
    args: Any = None,
) -> Module:
    """Read an XLA program from a path, from bytes or text, or from a framework's object.

    Args:
        weights: A checkpoint's path or several, a model, a mapping, a pytree or a list. Its arrays
            are bound to inputs by name or by position.
        keep_inputs: The inputs that stay. Every other parameter becomes a weight, with its value
            from `weights`, or else from a recorded call or the example arguments.
        random_weights: Make up values for the weights that have none, and for elided constants.
        dims: Sizes for symbolic dimensions, such as `{"batch": 8}`, and names that free static
            axes, such as `{"image:0": "batch"}`.
        input_names: New names for the inputs that are left, in order, or a mapping from old to new.
        output_names: The same for the outputs.
        module: The number or name of a module, where a dump folder or a log holds several.
        entry: The StableHLO function, or the SavedModel's signature, to start at.
        args: Example arguments for a `tf.function`.
    """
    from hlo2graph.readers import detect
    from hlo2graph.readers.binding.values import give_values

    program = detect.read(source, module=module, entry=entry, args=args, dims=dims)
    limits.check_module(program)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.exists(source)):  # noqa: PTH110
        program.notes[SOURCE_NOTE] = Path(source).absolute().name
    early, late = split_dims(program, dims or {}, input_names)
    if early:
        program = fix_dims(program, early)
    program = give_values(program, weights, keep_inputs, random_weights)
    if input_names is not None or output_names is not None:
        program = rename(program, input_names, output_names)
    return fix_dims(program, late) if late else program
