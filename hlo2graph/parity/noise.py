"""XLA's other answers for the same inputs, which show how much of its result is rounding."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module, Original, dtypes
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.inputs.probes import TABLE
from hlo2graph.parity.oracle import Oracle, judging
from hlo2graph.xla import child, variants

# In rounding steps, each both ways. A runtime's exp or tanh may be off by some tens of steps.
_NUDGES = (4, -4, 16, -16, 64, -64)


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of inputs, where it came from, and XLA's outputs for it."""

    origin: str
    inputs: Arrays
    expected: Arrays
    is_probe: bool = False  # it only looks for faults, perhaps outside the program's domain
    is_wild: bool = False  # it has indices out of range, or makes floats that are not finite


@dataclass(frozen=True)
class Samples:
    """The outputs of the program on inputs that are slightly off, and in another precision."""

    nudged: Sequence[Arrays] = ()
    precise: Arrays | None = None
    is_last: bool = False


class Noise(contextlib.ExitStack):
    """Each sample costs a run, and the precise one a compilation, so they are made on demand."""

    def __init__(self, xla: Oracle) -> None:
        super().__init__()
        self.xla = xla
        self.nudged = functools.cache(self._nudged)
        self.precise = functools.cache(self._precise)

    def samples(self, trial: Trial) -> Iterator[Samples]:
        """More and more of them, starting with none."""

        def first(count: int) -> list[Arrays]:
            return [found for i in range(count) if (found := self.nudged(trial, i))]

        yield Samples()
        yield Samples(first(2))
        yield Samples(first(2), self.precise(trial))
        yield Samples(first(len(_NUDGES)), self.precise(trial), is_last=True)

    def _nudged(self, trial: Trial, index: int) -> Arrays | None:
        random = np.random.default_rng(index // 2)
        most = max(TABLE, min((x.size for x in trial.inputs), default=0))
        inputs = [nudged(x, _NUDGES[index], random) if x.size <= most else x for x in trial.inputs]
        if any(new is not old for new, old in zip(inputs, trial.inputs, strict=True)):
            with contextlib.suppress(ConversionError, TimeoutError):
                return self.xla(inputs)
        return None

    def _precise(self, trial: Trial) -> Arrays | None:
        with contextlib.suppress(ConversionError, TimeoutError):
            return None if self._other is None else self._other(trial.inputs)
        return None

    @functools.cached_property
    def _other(self) -> Oracle | None:
        original = self.xla.original
        with contextlib.suppress(ConversionError), judging():
            edit = variants.in_other_precision
            code = child.call(edit, original.kind, original.read(), original.entry)
            return self.enter_context(Oracle(edited(self.xla.module, code), self.xla.timeout))
        return None


def edited(module: Module, code: bytes) -> Module:
    """The module, with one of `xla.variants` for XLA to run."""
    assert module.original
    entry = "main" if module.original.kind == "hlo" else module.original.entry
    return dataclasses.replace(module, original=Original("stablehlo", lambda: code, entry))


def nudged(array: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """Move each f32 or f64 up or down. Whole numbers stay, as arithmetic on them can be exact."""
    if dtypes.real_part(array.dtype) not in (dtypes.F32, dtypes.F64):
        return array
    step = steps * np.finfo(array.dtype).eps
    factors = np.where(random.integers(2, size=array.shape, dtype=bool), 1 + step, 1 - step)
    with np.errstate(all="ignore"):
        return np.where(array == array.round(), array, array * factors).astype(array.dtype)
