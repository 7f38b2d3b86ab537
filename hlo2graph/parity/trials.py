"""Every set of inputs that a model is compared on. XLA alone chooses them, and not the model."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import uses
from hlo2graph.parity.arrays import Arrays, widened
from hlo2graph.parity.coverage import Coverage
from hlo2graph.parity.inputs import probes, seeding, sizes
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.noise import Noise, Trial
from hlo2graph.parity.oracle import Oracle

_PROBES, _PROBES_IF_LARGE = 16, 3
_SEARCH = 4  # times as many draws, while some branch has not been reached
_PATIENCE = 2.0  # seconds, and ten usual runs, for a loop that depends on a probe's values


class Trials(contextlib.ExitStack):
    """They are made on demand. After the last, `coverage` and `untried` say what they left out."""

    def __init__(self, xla: Oracle, judge: Judge, given: Any, seed: int) -> None:
        super().__init__()
        self.xla, self.judge, self.given, self.seed = xla, judge, given, seed
        self.coverage = self.enter_context(Coverage(xla, judge.flow))
        self.untried: list[int] = []  # constants that no size could be made to pass
        self.noise = self.enter_context(Noise(xla))
        (self._made,) = itertools.tee(self._covering(), 1)

    def __iter__(self) -> Iterator[Trial]:
        return copy.copy(self._made)

    def _covering(self) -> Iterator[Trial]:
        for trial in self._all():
            with contextlib.suppress(TimeoutError):
                self.coverage.add(trial.inputs, self.xla.timeout)
            yield trial

    def _all(self) -> Iterator[Trial]:
        try:
            known = seeding.known(self.xla, self.given)
        except ConversionError:
            if self.given is not None:
                raise
            known = None  # examples may be mere zeros, which the program need not accept
        if known:
            yield known
        if self.given is not None:
            return
        flow, usual = self.judge.flow, None
        is_large = probes.is_large(flow)
        try:
            seeded = seeding.trials(self.xla, self.seed, self.judge)
            for usual in itertools.islice(seeded, 1 if is_large else 2):
                yield usual
        except ConversionError:
            if not known:
                raise
        if usual and usual.inputs:
            roles, constants = uses.find(flow), probes.constants(flow)
            draws = probes.draws(usual.inputs, roles, constants, self.seed)
            yield from self._other_values(usual, draws, _PROBES_IF_LARGE if is_large else _PROBES)
            wild = probes.out_of_range(usual.inputs, roles, self.seed)
            for trial in self._other_values(usual, wild, 1 if is_large else _PROBES):
                yield dataclasses.replace(trial, is_wild=True)
            yield from self._other_sizes(usual, roles, constants.sizes, is_large)

    def _other_values(
        self, usual: Trial, draws: Iterator[tuple[str, Arrays]], count: int
    ) -> Iterator[Trial]:
        patience, slow = self.xla.timeout, 0
        if patience and uses.inputs_end_loops(self.judge.flow):
            start = time.monotonic()
            self.xla(usual.inputs)
            patience = min(patience, _PATIENCE + 10 * (time.monotonic() - start))
        for number, (name, inputs) in enumerate(itertools.islice(draws, count * _SEARCH)):
            if slow == 2 or (number >= count and not self.coverage.missing):
                return
            try:
                is_wanted = number < count or self.coverage.add(inputs, patience)
                trial = self._probe(name, inputs, patience) if is_wanted else None
            except TimeoutError:
                trial, slow = None, slow + 1
            if trial:
                yield trial

    def _other_sizes(
        self, usual: Trial, roles: list[uses.Role], compared: list[int], is_large: bool
    ) -> Iterator[Trial]:
        module, flow = self.xla.module, self.judge.flow
        shapes, tried = [x.shape for x in module.inputs], [[x.shape for x in usual.inputs]]
        if all(shape.is_static for shape in shapes):
            return
        room = sizes.largest(flow)
        self.untried = sorted({abs(x) for x in compared if abs(x) >= room})
        above = max((abs(x) for x in compared if abs(x) < room), default=0)
        for name, choices in sizes.extremes(shapes, above, room, each_alone=not is_large):
            for dims in itertools.takewhile(lambda dims: dims not in tried, choices):
                if trial := self._at_sizes(name, roles, dims):
                    tried.append(dims)
                    yield trial
                    break

    def _at_sizes(self, name: str, roles: list[uses.Role], dims: sizes.Sizes) -> Trial | None:
        with contextlib.suppress(ConversionError, TimeoutError):
            inputs = seeding.draw(self.xla.module, roles, dims, seeding.RANGES[0], self.seed)
            return self._probe(name, inputs, self.xla.timeout)
        return None

    def _probe(self, name: str, inputs: Arrays, patience: float | None) -> Trial | None:
        """The trial, unless XLA fails on these inputs."""
        try:
            with self.xla.waiting(patience):
                expected = self.xla(inputs)
        except ConversionError:
            return None
        is_wild = not all(np.isfinite(widened(y)).all() for y in expected)
        return Trial(f"seeded inputs ({name}, seed {self.seed})", inputs, expected, True, is_wild)
