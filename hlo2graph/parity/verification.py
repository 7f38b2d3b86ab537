"""Runs a program on XLA and its converted model in that model's runtime, and compares them."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hlo2graph import readers
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.names import listing
from hlo2graph.parity import arrays, comparison, layout, runners
from hlo2graph.parity.comparison import Setting
from hlo2graph.parity.inputs import seeding
from hlo2graph.parity.judge import Judge, Trial
from hlo2graph.parity.oracle import DEFAULT_TIMEOUT, CannotJudge, Oracle
from hlo2graph.parity.report import Report, Run
from hlo2graph.parity.runners import Runner

_SAME_OPTIONS = "give the program that it was converted from, with the same --weights and --dim"


def verify(
    source: Any,
    output: Any,
    inputs: Any = None,
    *,
    rtol: Setting = None,
    atol: Setting = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    channels_first: bool = False,
    runtime: str | None = None,
    **load_options: Any,
) -> Report:
    """Compare a converted model with XLA. The report is true where they agree.

    Args:
        source: The program, in any form that `load` takes, with `load_options` as for `load`.
        output: The converted model: its path, or the object that `convert` returned.
        inputs: An `.npz` file, `.npy` files, arrays in order, or arrays by name. Without it, a
            snapshot's own arguments are used, or else seeded values that suit the program.
        rtol, atol: One tolerance for every float type, or several, as in `{"bf16": 0.1}`.
        seed: Picks the seeded inputs.
        timeout: The seconds after which a run of a program with loops is given up.
        channels_first: The model was converted with this option. Where the shapes show that, it
            need not be said.
        runtime: Where an ONNX model runs: "onnxruntime", which is the default, "openvino" or "web".
    """
    tolerances = comparison.tolerances(rtol, atol)
    runners.identify(output)
    judge = Judge(readers.load(source, **load_options), tolerances)
    return examine(judge, output, inputs, seed, timeout, channels_first, runtime)[0]


def examine(
    judge: Judge,
    output: Any,
    inputs: Any,
    seed: int,
    timeout: float,
    channels_first: bool,
    runtime: str | None = None,
) -> tuple[Report, Trial | None]:
    """The report, and the first trial that failed."""
    module = judge.module
    try:  # XLA lets go of the weights before the other runtime loads its own
        with Oracle(module, timeout) as xla:
            trials = list(seeding.choose(xla, inputs, seed, judge))
    except CannotJudge as error:
        return Report(runners.load(output, runtime).runtime, unjudged=error.reason), None
    runner = runners.load(output, runtime)
    if channels_first:
        runner = layout.behind_transposes(runner, module)
    runs = [judge.run(runner, trial, xla.timeout) for trial in trials]
    warnings = []
    if not channels_first and _has_wrong_shapes(runs) and (moved := _moved(runner, module)):
        again = [judge.run(moved, trial, xla.timeout) for trial in trials]
        if not _has_wrong_shapes(again):
            runner, runs = moved, again
            warnings.append("the model has its channels first, and was compared as such")
    if unsigned := sorted({y.name for run in runs for y in run.outputs if y.up_to_sign}):
        warnings.append(
            f"the signs of {listing(unsigned)} were not compared: eigenvectors and singular "
            "vectors may have either"
        )
    failing = next((trial for trial, run in zip(trials, runs, strict=True) if run.failed), None)
    if failing is None:
        warnings += _weaknesses(judge, trials, seeded=inputs is None)
    else:
        _check_signature(runner, failing)
        warnings += _excuses(judge, failing, runs[trials.index(failing)], timeout)
    random = [y.name for y, drawn in zip(module.outputs, judge.random, strict=True) if drawn]
    unjudged = (
        f"the values of {listing(random)} cannot be compared: they depend on the stateful rng "
        "op, which draws other numbers in each runtime"
    )
    return Report(runner.runtime, runs, warnings, unjudged if random else ""), failing


def _has_wrong_shapes(runs: list[Run]) -> bool:
    return any(run.problem or any(y.problem for y in run.outputs) for run in runs)


def _moved(runner: Runner, module: Module) -> Runner | None:
    ports: list[arrays.Port] = [*module.inputs, *module.outputs]
    if any(port.shape.rank > 2 for port in ports):
        with contextlib.suppress(ConversionError):
            if (moved := layout.behind_transposes(runner, module)) is not runner:
                return moved
    return None


def _check_signature(runner: Runner, trial: Trial) -> None:
    """A model that cannot even take the program's inputs is the wrong file, not a mismatch."""
    try:
        runner.feed(trial.inputs)
    except runners.RunFailed as failure:
        raise ConversionError(failure.reason, fix=_SAME_OPTIONS) from None


def _weaknesses(judge: Judge, trials: list[Trial], seeded: bool) -> Iterator[str]:
    by_reason = defaultdict(list)
    for index, output in enumerate(judge.module.outputs):
        reasons = [comparison.emptiness(t.expected[index], judge.tolerances[index]) for t in trials]
        if all(reasons) and not judge.random[index]:
            by_reason[reasons[0]].append(output.name)
    advice = "; try real inputs, with --inputs" if seeded and judge.module.inputs else ""
    for reason, names in by_reason.items():
        verb = "is" if len(names) == 1 else "are"
        yield f"{listing(names)} {verb} {reason}, so agreement means little there{advice}"
    if not judge.module.outputs:
        yield "the program has no outputs, so agreement means nothing"
    if seeded and len(trials) == 1 and not all(x.shape.is_static for x in judge.module.inputs):
        yield "the program is dynamic, but was compared at one size only"


def _excuses(judge: Judge, trial: Trial, run: Run, timeout: float) -> Iterator[str]:
    """Reasons for which a right model can differ. They never change the verdict."""
    wrong = [i for i, y in enumerate(run.outputs) if y.mismatches]
    if any(judge.free_signs[i] for i in wrong):
        yield "eigenvectors and singular vectors are not unique, so a right model can differ"
    elif wrong:
        with (
            contextlib.suppress(ConversionError, TimeoutError),
            Oracle(judge.module, timeout) as xla,
        ):
            shaken = judge.shaken(xla, trial)
            if all(shaken[i].max_error >= run.outputs[i].max_error / 2 for i in wrong):
                yield (
                    "XLA's own outputs move about as much when the inputs move by a few rounding "
                    "steps: the program is ill-conditioned on these inputs"
                )
