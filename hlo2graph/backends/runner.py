"""What every target's runner offers: its signature, and a call from arrays to arrays."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Shape, Symbol, dtypes
from hlo2graph.hlo.dtypes import DType

Arrays = list[np.ndarray]


class RunFailed(ConversionError):
    """The converted model loads, but its runtime fails on these inputs."""


@dataclass(frozen=True)
class Slot:
    """An input of a converted model, in the type that it has at the model's boundary."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Runner:
    """A converted model in its runtime. It takes arrays in the source's types or the boundary's."""

    runtime: str
    input_names: list[str]
    input_shapes: list[Shape] | None  # None where the model does not declare them
    output_names: list[str]  # empty where the model does not name them
    function: Callable[[Arrays], Sequence[np.ndarray]]
    cancel: Callable[[], None] | None = None  # ends a run, from another thread
    trusts_inputs: bool = False  # it was promised finite floats and indices in range

    @property
    def slots(self) -> list[Slot]:
        return list(map(Slot, self.input_names, self.input_shapes or []))

    def feed(self, inputs: Sequence[np.ndarray]) -> Arrays:
        """The inputs as the model takes them."""
        if len(inputs) != len(self.input_names):
            raise RunFailed(f"the model takes {len(self.input_names)} inputs, not {len(inputs)}")
        arrays = [np.asarray(x) for x in inputs]
        if self.input_shapes is None:
            return arrays
        return list(map(_across_boundary, self.slots, arrays))

    def __call__(self, inputs: Sequence[np.ndarray], timeout: float | None = None) -> Arrays:
        arrays = self.feed(inputs)
        with contextlib.ExitStack() as stack:
            if timeout and self.cancel:
                timer = threading.Timer(timeout, self.cancel)
                stack.callback(timer.cancel)
                timer.start()
            stack.enter_context(failing_as(RunFailed, f"the model fails in {self.runtime}"))
            return [np.asarray(y) for y in self.function(arrays)]


def to_pairs(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag], -1)


def declared(dtype: DType, dims: Sequence[int | str | None]) -> Shape:
    """A runtime's description of an array, in which a name, None or -1 is a dynamic size."""
    return Shape(
        np.dtype(dtype),
        tuple(
            dim
            if isinstance(dim, int) and dim >= 0
            else Symbol(dim if isinstance(dim, str) else None)
            for dim in dims
        ),
    )


@contextlib.contextmanager
def failing_as(error_type: type[ConversionError], what: str) -> Iterator[None]:
    """Each runtime has errors of its own, with no common base."""
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:
        words = " ".join(str(error).split())
        words = words if len(words) <= 700 else f"{words[:200]} ... {words[-500:]}"
        raise error_type(f"{what}: {words or type(error).__name__}") from error


def _across_boundary(slot: Slot, array: np.ndarray) -> np.ndarray:
    given, wanted = Shape(array.dtype, array.shape), slot.shape
    if dtypes.is_complex(array.dtype) and not dtypes.is_complex(wanted.dtype):
        array = to_pairs(array)
    same_type = dtypes.at_boundary(array.dtype) == dtypes.at_boundary(wanted.dtype)
    widened = (array.dtype, wanted.dtype) == (dtypes.F16, dtypes.F32)
    same_dims = array.ndim == wanted.rank and all(
        isinstance(dim, Symbol) or dim == size
        for dim, size in zip(wanted.dims, array.shape, strict=True)
    )
    if not ((same_type or widened) and same_dims):
        raise RunFailed(f"the model's input {slot.name!r} is {wanted}, not {given}")
    return array.astype(wanted.dtype, order="C", copy=False)
