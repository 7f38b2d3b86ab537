"""What a verification found."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hlo2graph.names import listing
from hlo2graph.parity.comparison import Comparison, Verdict

_UNJUDGED = {
    "random": "the values of {} cannot be compared: they depend on the stateful rng op, which "
    "draws other numbers in each runtime",
    "rounding": "rounding decides the values of {}: XLA's own answer moves as much in another "
    "precision, or when the inputs are off in their last digits; try other inputs, with --inputs",
    "nan": "XLA gives nothing but NaN for {}, so agreement means nothing; try other inputs, with "
    "--inputs",
}


@dataclass(frozen=True)
class Run:
    """The comparison on one set of inputs. `problem` is set where the model gave no outputs."""

    inputs: str  # where they came from
    sizes: dict[str, int]  # of the dynamic dimensions
    outputs: list[Comparison]
    problem: str = ""

    @property
    def title(self) -> str:
        return ", ".join([self.inputs, *(f"{dim} = {size}" for dim, size in self.sizes.items())])

    @property
    def failed(self) -> bool:
        return bool(self.problem) or any(y.verdict == "mismatch" for y in self.outputs)


@dataclass(frozen=True)
class Report:
    """True only where every output was compared with XLA's, and agrees."""

    runtime: str
    runs: list[Run] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unjudged: str = ""  # why XLA cannot judge the program, or some of its outputs
    unreached: list[str] = field(default_factory=list)  # branches and loops that no input entered

    @property
    def verdict(self) -> Verdict:
        if any(run.failed for run in self.runs):
            return "mismatch"
        return "unjudged" if self.unjudged else "agree"

    @property
    def summary(self) -> str:
        if self.verdict == "agree":
            return f"the model in {self.runtime} agrees with XLA"
        if self.verdict == "unjudged":
            return f"not verified: {self.unjudged}"
        return f"the model in {self.runtime} differs from XLA"

    @property
    def findings(self) -> list[str]:
        """A line for each thing that is wrong in the first run that failed."""
        run = next((run for run in self.runs if run.failed), None)
        if run is None:
            return []
        if run.problem:
            return [run.problem]
        return [f"{y.name}: {describe(y)}" for y in run.outputs if y.verdict == "mismatch"]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which an infinite error is None."""
        return {"verdict": self.verdict, **dataclasses.asdict(self, dict_factory=_plain)}

    def __bool__(self) -> bool:
        return self.verdict == "agree"

    def __str__(self) -> str:
        warnings = [f"warning: {warning}" for warning in self.warnings]
        return "\n  ".join([self.summary, *self.findings[:10], *warnings])

    def __repr__(self) -> str:
        return f"<Report: {self}>"


def unjudged(outputs: Iterable[Comparison]) -> str:
    """Why these outputs could not be judged."""
    names = defaultdict(list)
    for y in outputs:
        names[y.reason].append(y.name)
    return "; ".join(_UNJUDGED[why].format(listing(each)) for why, each in names.items() if why)


def describe(output: Comparison) -> str:
    """What is wrong with an output that does not agree."""
    if output.problem:
        return f"{output.problem}, and XLA {output.type}"
    place = f"at {list(output.worst)} " if output.worst else ""
    return (
        f"{output.mismatches:,} of {output.elements:,} values differ; "
        f"{place}the model gives {output.got}, and XLA {output.want}"
    )


def _plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields}
