"""`hlo2graph verify`: compares a converted model with XLA, and finds where it diverges."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlo2graph.cli import console, options
from hlo2graph.cli.console import Styled
from hlo2graph.options import Options

if TYPE_CHECKING:
    from hlo2graph.hlo import Module
    from hlo2graph.parity import Report
    from hlo2graph.parity.comparison import Comparison
    from hlo2graph.parity.report import Run

EXIT_CODES = {"agree": 0, "mismatch": 1, "unjudged": 2}
_RESULTS = {
    "agree": Styled("ok", "green"),
    "mismatch": Styled("MISMATCH", "bold red"),
    "random": Styled("random: not compared", "yellow"),
    "rounding": Styled("rounding decides", "yellow"),
    "nan": Styled("all NaN", "yellow"),
}
_MOST_ROWS = 40
_EXAMPLES = """\
examples:
  hlo2graph verify model.pb model.onnx
  hlo2graph verify model.pb model.onnx --inputs x.npz --rtol 1e-3
  hlo2graph verify model.mlir saved/ --weights w.safetensors --rtol bf16=0.1 --json
  hlo2graph verify model.pb model.onnx --bisect

The exit code is 0 for agreement, 1 for a mismatch, and 2 for bad input or where XLA cannot judge.
Give the options that the model was converted with: --weights and --dim always, and the rest
for --bisect, which converts the program again.
"""


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "verify",
        help="compare a converted model with XLA",
        description="Run a program on XLA and its converted model in that model's own runtime, "
        "and compare every output.",
        epilog=_EXAMPLES,
    )
    options.add_source_options(parser)
    parser.add_argument("model", metavar="MODEL", type=Path, help="what `convert` wrote")
    add_input_options(parser)
    add_tolerance_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--bisect", action="store_true", help="after a mismatch, find the instruction at fault"
    )
    parser.add_argument(
        "--reproducer",
        metavar="FOLDER",
        type=Path,
        default=Path("reproducer"),
        help="where --bisect writes a small program that shows the fault (default: %(default)s)",
    )
    options.add_conversion_options(parser)
    parser.set_defaults(run=run)


def add_inputs_flag(parser: argparse._ActionsContainer, purpose: str) -> None:
    text = f"{purpose}: one .npz file, or an .npy file for each input"
    parser.add_argument(
        "--inputs", metavar="FILE", type=Path, nargs="+", action="extend", help=text
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add_inputs_flag(parser, "in place of a snapshot's arguments and of seeded values")
    parser.add_argument("--seed", type=int, default=0, help="picks the seeded inputs (default: 0)")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=120.0,
        help="give up on a run of a program with loops after this long (default: %(default)g)",
    )


def add_tolerance_options(parser: argparse.ArgumentParser) -> None:
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        parser.add_argument(
            flag,
            metavar="[TYPE=]NUMBER",
            type=_tolerance,
            action="append",
            default=[],
            help=f"the {kind} tolerance, for all floats or for one of f64, f32, f16 and bf16 "
            "(default: set by the program's own rounding noise)",
        )


def tolerances(args: argparse.Namespace) -> Any:
    from hlo2graph.parity import comparison

    def setting(given: list[tuple[str, float]]) -> dict[str, float]:
        for_all = {key: value for name, value in given if not name for key in comparison.DEFAULTS}
        return for_all | {name: value for name, value in given if name}

    return comparison.tolerances(setting(args.rtol), setting(args.atol))


def run(args: argparse.Namespace) -> int:
    from hlo2graph.parity import bisection, runners, verification
    from hlo2graph.parity.judge import Judge

    allowed, conversion = tolerances(args), Options.among(vars(args))
    to = runners.identify(args.model)
    if args.bisect:
        bisection.reproducer.check_folder(args.reproducer)
    judge = Judge(options.load_source(args), allowed)
    with console.progress("comparing with XLA"):
        report, failing = verification.examine(
            judge,
            args.model,
            args.inputs,
            args.seed,
            args.timeout,
            conversion.channels_first,
            conversion.runtime,
            conversion.trust_inputs,
        )
    data = report.to_dict()
    if not args.json:
        show(report)
    if args.bisect and failing:
        with console.progress("bisecting"):
            bench = bisection.Bench(to, conversion, allowed, args.timeout)
            finding, written = bisection.bisect(judge.module, failing, bench, args.reproducer)
        data["bisect"] = finding.to_dict() | {"reproducer": written and written.to_dict()}
        if not args.json:
            console.say(f"\n{finding}", f"\n{written}" if written else "", always=True)
    if args.json:
        console.print_json(data)
    return EXIT_CODES[report.verdict]


def check(module: Module, output: Path, conversion: Options, inputs: Any) -> int:
    """Verify what `convert` has just written, print the report, and return the exit code."""
    from hlo2graph import parity

    with console.progress("comparing with XLA"):
        report = parity.verify(
            module,
            output,
            inputs,
            channels_first=conversion.channels_first,
            runtime=conversion.runtime,
            trust_inputs=conversion.trust_inputs,
        )
    show(report)
    return EXIT_CODES[report.verdict]


def show(report: Report) -> None:
    failed = report.verdict == "mismatch"
    shown = [each for each in report.runs if each is report.runs[0] or each.failed]
    for each in shown:
        _show_run(each)
    if more := len(report.runs) - len(shown):
        console.say(f"no difference on {console.plural(more, 'other set')} of inputs")
    for warning in report.warnings:
        console.warn(warning)
    if report.verdict == "unjudged":
        console.error(report.summary)
        return
    console.say(Styled(report.summary, "bold red" if failed else "bold green"), always=failed)
    for finding in report.findings[:10]:
        console.say("  ", finding, always=True)


def _show_run(run: Run) -> None:
    console.say(f"on {run.title}:")
    shown = run.outputs
    if len(shown) > _MOST_ROWS:
        worst = sorted(shown, key=lambda y: (y.verdict == "agree", -y.max_relative_error))
        shown = worst[:_MOST_ROWS]
    if shown:
        headers = ["output", "type", "max error", "relative", "rtol", "atol", "result"]
        console.table(headers, map(_row, shown), right=headers[2:6])
    if hidden := len(run.outputs) - len(shown):
        console.say(f"  and {hidden:,} more, none of them worse; --json lists all")


def _row(output: Comparison) -> list[object]:
    numbers = ["-"] * 4
    if not output.problem and output.reason != "random":
        allowed = output.tolerance
        values = (output.max_error, output.max_relative_error, allowed.rtol, allowed.atol)
        numbers = [f"{value:.1e}" if value else "0" for value in values]
    return [output.name, output.type, *numbers, _RESULTS[output.reason or output.verdict]]


def _tolerance(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1e-3 or bf16=0.1") from None
