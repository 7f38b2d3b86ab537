"""XLA's own answer for a program: it runs what the producer wrote, not our reading of it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import uuid
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Elided, Instruction, Module, callbacks, dtypes, leaves
from hlo2graph.hlo.axes import freed_axes, has_code_for_each_device
from hlo2graph.hlo.mesh import Mesh
from hlo2graph.parity import arrays, rows
from hlo2graph.transforms import batch, mesh
from hlo2graph.xla import child, execute

DEFAULT_TIMEOUT = 120.0
_MOST_DEVICES, _MOST_BYTES = 256, 2**30


class CannotJudge(ConversionError):
    """XLA's CPU backend cannot run this program, so there is nothing to compare with."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason, fix or "compare with results from the program's own framework")


class Trapped(CannotJudge):
    """On these inputs, the program reaches a callback, so that it has no results."""


class Oracle:
    """A program on XLA, for several runs. Leaving the `with` block frees its weights."""

    def __init__(self, module: Module, timeout: float | None = None) -> None:
        if module.original is None:
            raise CannotJudge("XLA cannot judge a module that does not hold its original program")
        if timeout is not None and not 0 < timeout < 1e6:
            raise ConversionError(
                f"the timeout cannot be {timeout}", fix="give seconds, such as 60"
            )
        ops = list(module.instructions())
        for op in ops:
            _check(op)
        self.module, self.original = module, module.original
        self.timeout = timeout if any(op.opcode == "while" for op in ops) else None
        self.key = uuid.uuid4().hex
        self.mesh = _mesh_to_run_on(module)
        self.freed = _freed(module)

    def __enter__(self) -> Oracle:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not KeyboardInterrupt:
            self.release()

    def release(self) -> None:
        """Free the weights now. A later run sends them again."""
        child.call(execute.release, self.key)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The module's outputs in their true types. A run past the timeout is a `TimeoutError`."""
        return rows.in_pieces(self._run, self.freed, self._ready(inputs))

    def _run(self, by_leaf: dict[int, np.ndarray]) -> list[np.ndarray]:
        with judging():
            child.call(execute.prepare, self.key, by_leaf)
            results = child.call(execute.run, self.key, by_leaf, timeout=self.timeout)
        return [results[output.leaf] for output in self.module.outputs]

    @contextlib.contextmanager
    def waiting(self, timeout: float | None) -> Iterator[None]:
        """Use another timeout for a while."""
        usual, self.timeout = self.timeout, timeout
        try:
            yield
        finally:
            self.timeout = usual

    def static_program(self, inputs: Sequence[np.ndarray]) -> bytes:
        """The StableHLO that XLA compiles for these inputs, with every dimension fixed."""
        by_leaf = self._ready(inputs)
        with judging():
            return child.call(execute.static_program, self.key, by_leaf)[0]

    def _ready(self, inputs: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """Send the program, unless the child has it, and return the inputs by leaf."""
        values = zip(self.module.inputs, arrays.conform(self.module.inputs, inputs), strict=True)
        if not child.call(execute.holds, self.key):
            code = self.original.read()
            with judging():
                child.call(
                    execute.hold, self.key, self.original.kind, code, self.original.entry, self.mesh
                )
                for weight in self.module.weights:
                    child.call(execute.bind, self.key, weight.leaf, weight.value)
        return {input_.leaf: x for input_, x in values if input_.leaf is not None}


def run(module: Module, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run the module's original program once on XLA's CPU backend, with its weights bound."""
    with Oracle(module) as oracle:
        return oracle(inputs)


def _mesh_to_run_on(module: Module) -> Mesh:
    """Each device holds all the arguments. Where that is too much, hints run on one as well."""
    taken = module.entry.parameter_leaves
    size = sum(x.dtype.itemsize * math.prod(n for n in x.dims if isinstance(n, int)) for x in taken)
    if not has_code_for_each_device(module):
        is_small = module.devices <= _MOST_DEVICES and size * module.devices <= _MOST_BYTES
        return module.mesh if is_small else Mesh()
    if module.mesh.replicas > 1 and module.mesh.partitions > 1:
        raise CannotJudge("XLA cannot judge a program that has both replicas and partitions")
    if module.devices > _MOST_DEVICES:
        raise CannotJudge(
            f"XLA cannot judge code for {module.devices:,} devices: each takes a thread, and the "
            f"limit is {_MOST_DEVICES}"
        )
    return module.mesh


def _freed(module: Module) -> list[batch.Freed]:
    """Where the rows of each freed axis lie in the inputs, and in the program's own outputs."""
    if not freed_axes(module):
        return []
    count = len(list(leaves(module.entry.root.shape)))
    own = dataclasses.replace(module, outputs=[y for y in module.outputs if y.leaf < count])
    with warnings.catch_warnings(action="ignore"):  # converting has given them
        return batch.freed(mesh.on_one_device(own))[1]


def _check(op: Instruction) -> None:
    """Refuse what XLA would run without a word, and get wrong."""
    if isinstance(lost := op.attributes.get("value"), Elided):
        raise ConversionError(f"the values of the constant %{op.name} are elided", lost.fix)
    if op.opcode in ("uniform-quantize", "uniform-dequantize") and any(
        dtypes.is_unsigned(shape.dtype) for x in (op, *op.operands) for shape in leaves(x.shape)
    ):
        raise CannotJudge(
            "XLA cannot judge this program: jaxlib reads unsigned quantized types as signed"
        )


@contextlib.contextmanager
def judging() -> Iterator[None]:
    try:
        yield
    except (ConversionError, RuntimeError, ValueError, TypeError, MemoryError) as error:
        words = error.reason if isinstance(error, ConversionError) else str(error)
        if callbacks.REACHED in words:
            raise Trapped(
                f"the program has no results on these inputs: {callbacks.REACHED}",
                fix="give inputs that the program accepts, with --inputs",
            ) from error
        words = re.split(r"see current operation|Traceback", words)[0]
        raise CannotJudge(
            f"XLA cannot judge this program: {' '.join(words.split())[:600]}"
        ) from error
