"""`hlo2graph run`: runs a program on XLA, or a converted model in its own runtime."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlo2graph import files
from hlo2graph.cli import console, options, verify
from hlo2graph.errors import ConversionError
from hlo2graph.options import RUNTIMES

if TYPE_CHECKING:
    import numpy as np

    from hlo2graph.parity.running import Results

_EXAMPLES = """\
examples:
  hlo2graph run model.pb --inputs x.npz -o y.npz
  hlo2graph run model.pb --save-inputs x.npz -o y.npz     on seeded inputs
  hlo2graph run model.onnx --inputs x.npz --expect y.npz  on another machine, with no XLA
"""


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a program on XLA, or a converted model in its runtime",
        description="Run SOURCE: a program on XLA's CPU backend, or a converted model in "
        "onnxruntime, TensorFlow, TFLite or PyTorch.",
        epilog=_EXAMPLES,
    )
    options.add_source_options(parser)
    verify.add_input_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="an .npz for the outputs")
    parser.add_argument("--save-inputs", metavar="FILE", type=Path, help="an .npz for the inputs")
    parser.add_argument(
        "--expect",
        metavar="FILE",
        type=Path,
        help="compare with the outputs of an earlier run, and exit with 1 if they differ",
    )
    parser.add_argument(
        "--runtime", choices=RUNTIMES, help="where an ONNX model runs (default: onnxruntime)"
    )
    verify.add_tolerance_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from hlo2graph.parity import arrays, running

    _check_paths(args)
    allowed = verify.tolerances(args)
    expected = args.expect and running.read_outputs(args.expect)
    with console.progress("running"):
        if running.is_converted(Path(args.source)):
            _check_no_source_options(args)
            results = running.run_model(Path(args.source), args.inputs, args.runtime)
        elif args.runtime:
            raise ConversionError(
                "--runtime is for ONNX models, and this is a program", fix="leave it out"
            )
        else:
            module = options.load_source(args)
            results = running.run_program(module, args.inputs, args.seed, args.timeout)
    with contextlib.ExitStack() as written:
        for path, named in ((args.output, results.outputs), (args.save_inputs, results.inputs)):
            if path:
                arrays.save(written.enter_context(files.replacing(path)), named)
    if expected is None:
        _show(results)
        return 0
    report = running.compare(results, expected, allowed)
    verify.show(report)
    return verify.EXIT_CODES[report.verdict]


def _check_paths(args: argparse.Namespace) -> None:
    read = [args.source, *(args.weights or []), args.expect, *(args.inputs or [])]
    taken = [Path(os.path.realpath(path)) for path in read if path]
    for path in filter(None, (args.output, args.save_inputs)):
        with files.writing(path):
            place = files.place_of(path)
        if place in taken or (place.exists() and place.suffix != ".npz"):
            raise ConversionError(
                f"writing {path} would replace a file that is no earlier result",
                fix="choose another name, ending in .npz",
            )
        taken.append(place)


def _check_no_source_options(args: argparse.Namespace) -> None:
    values = ("weights", "keep_inputs", "random_weights")
    for name in (*values, "dim", "input_names", "output_names", "module", "entry"):
        if getattr(args, name):
            raise ConversionError(
                f"--{name.replace('_', '-')} is for programs, and this is a converted model",
                fix="leave the option out",
            )


def _show(results: Results) -> None:
    from hlo2graph.hlo import Shape

    console.say(f"ran in {results.runtime}, on {results.origin}:")
    rows = [(name, Shape(y.dtype, y.shape), _preview(y)) for name, y in results.outputs.items()]
    console.table(["output", "type", "values"], rows)


def _preview(array: np.ndarray) -> str:
    return ", ".join([*map(str, array.flat[:5]), *["..."] * (array.size > 5)])
