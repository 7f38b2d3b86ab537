"""Frees an axis that was traced at one size: each row then gives what the traced program gives it.

A freed axis is one that a module's input declares with another size than the entry's parameter.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.graph import Size, sizes
from hlo2graph.hlo import Dim, Input, Instruction, Module, Symbol, dtypes
from hlo2graph.hlo.axes import freed_axes
from hlo2graph.names import listing
from hlo2graph.transforms.axis import EXTRA, Carrier, Place, Value
from hlo2graph.transforms.axis.alike import is_splat
from hlo2graph.transforms.axis.rewrites import Regrouped, batch_norm
from hlo2graph.transforms.axis.values import flatten
from hlo2graph.transforms.mesh import on_one_device

_QUICK = 20_000  # instructions: beyond these, a suggestion is not worth its proof


@dataclass(frozen=True)
class Freed:
    traced: int
    inputs: Mapping[int, int]  # the axis, by leaf
    outputs: Sequence[Place | None]  # in the module's order; None: it does not depend on the rows


def freed(module: Module) -> tuple[Module, list[Freed]]:
    """The module for any number of rows, and where they lie. Several names are freed in turn."""
    done = []
    for size, (traced, axes) in freed_axes(module).items():
        inputs = {leaf: Place(axis) for leaf, axis in axes.items()}
        names = [f"{x.name}:{axes[x.leaf]}" for x in module.inputs if x.leaf in axes]
        rows = size if isinstance(size, int) else sizes.named(str(size))
        module, outputs = _resized(
            module, traced, rows, inputs, f"cannot free {listing(names)}", size
        )
        done.append(Freed(traced, axes, outputs))
    return module, done


def could_free(module: Module) -> list[str]:
    """The leading axes that look like a static model's batch, if they prove to be one."""
    ports: list[Any] = [*module.inputs, *module.outputs]
    size = sum(len(computation.instructions) for computation in module.computations)
    if not module.outputs or size > _QUICK or not all(x.shape.is_static for x in ports):
        return []
    lead = module.outputs[0].shape.dims[:1]
    chosen = [x for x in module.inputs if lead and x.shape.dims[:1] == lead and x.leaf is not None]
    for some in dict.fromkeys(map(tuple, (chosen, chosen[:1], chosen[-1:]))):
        named = {x: replace(x.shape, dims=(Symbol("batch"), *x.shape.dims[1:])) for x in some}
        inputs = [replace(x, shape=named.get(x, x.shape)) for x in module.inputs]
        with contextlib.suppress(ConversionError), warnings.catch_warnings(action="ignore"):
            done = freed(on_one_device(replace(module, inputs=inputs)))[1] if some else []
            if done and done[0].outputs[0]:
                return [f"{x.name}:0" for x in some]
    return []


def _resized(
    module: Module, traced: int, size: Size, inputs: Mapping[int, Place], subject: str, name: Dim
) -> tuple[Module, list[Place | None]]:
    try:
        return _Rows(traced, size, subject, name).through(module, inputs)
    except Regrouped as error:
        refusal, groups = ConversionError(*error.args), error.groups
    # The rows are split into groups, as for the devices of a mesh. If the groups do not mix,
    # the program for one of them is enough.
    each, rest = divmod(traced, groups)
    if rest or 1 in (groups, each):
        raise refusal
    grouped = {leaf: replace(at, inner=at.inner * each) for leaf, at in inputs.items()}
    one_group, before = _resized(module, groups, 1, grouped, subject, name)
    module, after = _resized(one_group, each, size, inputs, subject, name)
    if before != [at and replace(at, inner=at.inner * each) for at in after]:
        raise refusal
    return module, after


class _Rows(Carrier):
    def __init__(self, traced: int, size: Size, subject: str, name: Dim) -> None:
        rules = dict.fromkeys(("batch-norm-training", "batch-norm-grad"), _batch_norm)
        super().__init__(traced, size, subject, rules)
        self.name = name
        self.met: dict[Input, int] = {}  # the inputs that one row meets along an axis of theirs

    def through(
        self, module: Module, inputs: Mapping[int, Place]
    ) -> tuple[Module, list[Place | None]]:
        arguments, arrays = self.arguments(module, inputs)
        for weight in module.weights:
            self.alike.sources[arrays[weight.leaf].made] = functools.partial(
                self.alike.holds, weight.value
            )
        others = [x for x in module.inputs if x.leaf is not None and x.leaf not in inputs]
        for x in others:
            self.alike.sources[arrays[x.leaf or 0].made] = functools.partial(self._meets, x)
        results = self.outputs(module, arguments)
        self._check_forgotten([x for x in others if x.leaf not in module.shared])
        axis = min(place.axis for place in inputs.values())
        results = [
            self._output(y.name, value, axis)
            for y, value in zip(module.outputs, results, strict=True)
        ]
        return self.finished(module, [y.made for y in results]), [y.place for y in results]

    def _meets(self, x: Input, place: Place) -> bool:
        """Note an input that the rows meet, and go on, so as to find all that were forgotten."""
        self.met.setdefault(x, place.axis)
        return True

    def _check_forgotten(self, others: Sequence[Input]) -> None:
        """With one row, a weight may look just like a forgotten input. Weights are floats, and
        most have no axis of 1, so only an input that cannot be taken for one is refused."""
        fixed = [x for x in others if x in self.met and x.shape.dims[self.met[x]] == 1]
        met = list(self.met) if self.traced > 1 else fixed
        if not met:
            return
        axes = [f"{x.name}:{self.met[x]}" for x in met]
        why = f"the rows meet {listing(axes)}, which would keep the traced size"
        fix = "add " + " ".join(f"--dim {axis}={self.name}" for axis in axes[:8])
        if self.traced == 1:
            fix += f"; or, for an input that all rows share, --dim {axes[0]}=1"
            has_weights = any(x.shape.rank and 1 not in x.shape.dims for x in others)
            if has_weights and all(dtypes.is_float(x.shape.dtype) for x in met):
                warnings.warn(
                    f"{why}, and all rows will share it: {fix}", ConversionWarning, stacklevel=2
                )
                return
        raise ConversionError(f"{self.subject}: {why}", fix)

    def _output(self, name: str, y: Value, axis: int) -> Value:
        """One row that is no longer in an axis goes back into one of size 1, or into the first."""
        if y.place and not isinstance(y.place.outer, int):
            why = f"the output {name} folds its rows in behind another freed axis"
            raise self.refusal(why, "give the two names in the other order")
        if y.place != EXTRA:
            return y
        if ones := [at for at, size in enumerate(y.dims) if size == 1]:
            return self.at(y, Place(axis if axis in ones else ones[0]))
        if y.dims and not y.lost:
            return self.at(y, Place(0, 1, y.dims[0]))
        raise self.refusal(
            f"its rows mix in the output {name}, which has no axis for them",
            "export the model with one result for each row; or trace it for two rows or more",
            y.lost,
        )


def _batch_norm(c: Carrier, op: Instruction, *operands: Any) -> Any:
    """One with a scale of its own is in training, and is meant to mix the rows, even one."""
    x, scale, *_ = flatten(operands)
    if c.traced == 1 and x.place and not is_splat(scale.made):
        raise c.mixing()
    return batch_norm(c, op, *operands)
