"""Which branches and loop bodies of a program some inputs have reached, as XLA tells."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Output, Shape, dtypes, leaves, uses
from hlo2graph.hlo.dataflow import Flow
from hlo2graph.parity.arrays import Arrays
from hlo2graph.parity.noise import edited
from hlo2graph.parity.oracle import Oracle, judging
from hlo2graph.xla import child, variants


class Coverage(contextlib.ExitStack):
    def __init__(self, xla: Oracle, flow: Flow) -> None:
        super().__init__()
        self.missing: dict[int, str] = {}
        self.is_known, self._has_run = True, False
        if uses.inputs_end_loops(flow) or any(
            x.opcode == "conditional" for x in flow.instructions()
        ):
            with self._trying():
                self._start(xla)

    @property
    def unreached(self) -> list[str]:
        return list(dict.fromkeys(self.missing.values()))

    def add(self, inputs: Arrays, timeout: float | None) -> bool:
        """Whether these inputs reach a new place."""
        before = len(self.missing)
        if self.missing:
            with self._trying(), self._xla.waiting(timeout):
                (flags,) = self._xla(inputs)
                self.missing = {i: place for i, place in self.missing.items() if not flags[i]}
                self._has_run = True
        return len(self.missing) < before

    def _start(self, xla: Oracle) -> None:
        original = xla.original
        with judging():
            edit = variants.with_coverage
            code, places = child.call(edit, original.kind, original.read(), original.entry)
        last = len(list(leaves(xla.module.entry.root.shape)))
        flags = Output("reached", Shape(dtypes.PRED, (len(places),)), last)
        module = dataclasses.replace(edited(xla.module, code), outputs=[flags])
        self._xla = self.enter_context(Oracle(module, xla.timeout))
        self.missing = dict(enumerate(places))

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except ConversionError:
            if not self._has_run:  # or else it is these inputs that XLA fails on
                self.missing, self.is_known = {}, False
