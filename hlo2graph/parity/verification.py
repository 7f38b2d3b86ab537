"""Runs a program on XLA and its converted model in that model's runtime, and compares them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from hlo2graph import readers
from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.names import listing
from hlo2graph.parity import arrays, comparison, layout, report, runners
from hlo2graph.parity.comparison import Comparison, Setting
from hlo2graph.parity.judge import Judge
from hlo2graph.parity.noise import Trial
from hlo2graph.parity.oracle import DEFAULT_TIMEOUT, CannotJudge, Oracle
from hlo2graph.parity.report import Report, Run
from hlo2graph.parity.runners import Runner
from hlo2graph.parity.trials import Trials

_HEAVY = 1 << 30  # bytes of weights, past which XLA lets go of them before the model loads its own
_MOST_PLACES = 5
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
    trust_inputs: bool = False,
    **load_options: Any,
) -> Report:
    """Compare a converted model with XLA. The report is true where they agree.

    Args:
        source: The program, in any form that `load` takes, with `load_options` as for `load`.
        output: The converted model: its path, or the object that `convert` returned.
        inputs: An `.npz` file, `.npy` files, arrays in order, or arrays by name. Or the
            arguments that `from_jax` takes. Without it, a snapshot's arguments or the examples
            that were traced come first, and then seeded values that suit the program.
        rtol, atol: One tolerance for every float type, or several, as in `{"bf16": 0.1}`.
            Without them, the program's own rounding noise decides what is allowed.
        seed: Picks the seeded inputs.
        timeout: The seconds after which a run of a program with loops is given up.
        channels_first: The model was converted with this option. Where the shapes show that, it
            need not be said.
        runtime: Where an ONNX model runs: "onnxruntime", which is the default, "openvino" or "web".
        trust_inputs: The model was converted with this option. An ONNX file says so by itself.
    """
    tolerances = comparison.tolerances(rtol, atol)
    runners.identify(output)
    judge = Judge(readers.load(source, **load_options), tolerances)
    return examine(judge, output, inputs, seed, timeout, channels_first, runtime, trust_inputs)[0]


def examine(
    judge: Judge,
    output: Any,
    inputs: Any,
    seed: int,
    timeout: float,
    channels_first: bool,
    runtime: str | None = None,
    trust_inputs: bool = False,
) -> tuple[Report, Trial | None]:
    """The report, and the first trial that failed."""

    def load() -> Runner:
        runner = runners.load(output, runtime)
        return dataclasses.replace(runner, trusts_inputs=trust_inputs or runner.trusts_inputs)

    try:
        with Oracle(judge.module, timeout) as xla, Trials(xla, judge, inputs, seed) as trials:
            return judged(trials, load, channels_first)
    except CannotJudge as error:
        return Report(load().runtime, unjudged=error.reason), None


def judged(
    trials: Trials, load: Callable[[], Runner], channels_first: bool
) -> tuple[Report, Trial | None]:
    """The same, on trials that may serve several models."""
    judge, xla, pending = trials.judge, trials.xla, iter(trials)
    if sum(x.value.nbytes for x in judge.module.weights) > _HEAVY:
        pending = iter(list(pending))
        xla.release()
    first, runner, warnings = next(pending), load(), []
    if channels_first:
        runner = layout.behind_transposes(runner, judge.module)
    wanted = (trial for trial in pending if not (trial.is_wild and runner.trusts_inputs))
    done = {first: judge.run(runner, first, trials.noise)}
    is_suspect = not channels_first and _has_wrong_shapes(done[first])
    moved = _moved(runner, judge.module) if is_suspect else None
    if moved and not _has_wrong_shapes(again := judge.run(moved, first, trials.noise)):
        runner, done[first] = moved, again
        warnings.append("the model has its channels first, and was compared as such")
    failing = first if done[first].failed else None
    while not failing and (trial := next(wanted, None)):
        done[trial] = judge.run(runner, trial, trials.noise)
        failing = trial if done[trial].failed else None
    runs = list(done.values())
    if unsigned := sorted({y.name for run in runs for y in run.outputs if y.up_to_sign}):
        warnings.append(
            f"the signs of {listing(unsigned)} were not compared: eigenvectors and singular "
            "vectors may have either"
        )
    if failing:
        _check_signature(runner, failing)
        warnings += _excuses(judge, xla, failing, done[failing])
        return Report(runner.runtime, runs, warnings), failing
    warnings += [*_weaknesses(judge, list(done), seeded=trials.given is None), *_gaps(trials)]
    unjudged = report.unjudged(_unproved(judge, done))
    if not unjudged and (doubt := report.unjudged(runs[0].outputs)):
        warnings.append(f"on {first.origin}, {doubt}")
    return Report(runner.runtime, runs, warnings, unjudged, trials.coverage.unreached), None


def _has_wrong_shapes(run: Run) -> bool:
    return bool(run.problem) or any(y.problem for y in run.outputs)


def _unproved(judge: Judge, done: dict[Trial, Run]) -> Iterator[Comparison]:
    """The outputs that some usual trial could not judge, unless another has shown them right."""
    for index, tolerance in enumerate(judge.tolerances):
        results = {trial: run.outputs[index] for trial, run in done.items()}
        doubts = [y for trial, y in results.items() if y.reason and not trial.is_probe]
        # A probe may find the range in which results are finite, but not vouch for a chaotic one.
        probes_count = all(y.reason == "nan" for y in doubts)
        if not any(
            y.verdict == "agree" and not comparison.emptiness(trial.expected[index], tolerance)
            for trial, y in results.items()
            if doubts and (probes_count or not trial.is_probe)
        ):
            yield from doubts[:1]


def _gaps(trials: Trials) -> Iterator[str]:
    unreached = trials.coverage.unreached
    for place in unreached[:_MOST_PLACES]:
        yield f"no input reached {place}, so it was not compared"
    if len(unreached) > _MOST_PLACES:
        yield f"no input reached {len(unreached) - _MOST_PLACES} more places; --json lists all"
    if not trials.coverage.is_known:
        yield "XLA could not tell which branches and loops the inputs reached"
    if trials.untried:
        yield (
            f"the program compares a size with {listing(map(str, trials.untried))}, and was not "
            "run past that, which would take much memory; give such inputs with --inputs"
        )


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
        if all(reasons) and reasons[0] != "all NaN" and not judge.random[index]:
            by_reason[reasons[0]].append(output.name)
    advice = "; try real inputs, with --inputs" if seeded and judge.module.inputs else ""
    for reason, names in by_reason.items():
        verb = "is" if len(names) == 1 else "are"
        yield f"{listing(names)} {verb} {reason}, so agreement means little there{advice}"
    if not judge.module.outputs:
        yield "the program has no outputs, so agreement means nothing"
    shapes = {tuple(x.shape for x in trial.inputs) for trial in trials}
    if seeded and len(shapes) == 1 and not all(x.shape.is_static for x in judge.module.inputs):
        yield "the program is dynamic, but was compared at one size only"


def _excuses(judge: Judge, xla: Oracle, trial: Trial, run: Run) -> Iterator[str]:
    """Reasons for which a right model can differ. They never change the verdict."""
    wrong = [i for i, y in enumerate(run.outputs) if y.mismatches]
    if any(judge.free_signs[i] for i in wrong):
        yield "eigenvectors and singular vectors are not unique, so a right model can differ"
    elif wrong and all(run.outputs[i].tolerance.explicit for i in wrong):
        shaken = judge.shaken(xla, trial)
        if all(shaken[i].max_error >= run.outputs[i].max_error / 2 for i in wrong):
            yield (
                "XLA's own outputs move about as much when the inputs move by a few rounding "
                "steps: the program is ill-conditioned on these inputs"
            )
