"""`hlo2graph convert`."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hlo2graph import files
from hlo2graph.backends.formats import FORMATS
from hlo2graph.cli import console, options, verify
from hlo2graph.cli.console import Styled
from hlo2graph.options import Options

_EXAMPLES = """\
examples:
  hlo2graph convert model.pb -o model.onnx --verify
  hlo2graph convert model.mlir -o model.onnx --weights weights.safetensors --dim batch=8
  hlo2graph convert model.pb -o model.onnx --dim image:0=batch
  hlo2graph convert dump/ --module jit_predict -o model.tflite
  hlo2graph convert model.pb --to torch -o model/"""
_LISTED = 8


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "convert",
        help="write a program as ONNX, TensorFlow or PyTorch",
        description="Write a program as an ONNX model, a TensorFlow graph or a PyTorch module.",
        epilog=_EXAMPLES,
    )
    options.add_source_options(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="the file or folder to write"
    )
    parser.add_argument("--to", choices=FORMATS, help="the target, if the suffix does not tell it")
    options.add_conversion_options(parser)
    group = parser.add_argument_group("verifying")
    group.add_argument("--verify", action="store_true", help="then compare the result with XLA")
    verify.add_inputs_flag(group, "then verify on these")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from hlo2graph import api, pipeline
    from hlo2graph.transforms import batch

    conversion = Options.among(vars(args))
    to = api.plan(args.output, args.to, conversion, [args.source, args.weights])
    module = options.load_source(args)
    with console.progress(f"converting to {to.name}"), files.replacing(args.output) as scratch:
        result = pipeline.export(module, scratch, to, conversion)
        size = sum(path.stat().st_size for path in scratch.parent.rglob("*") if path.is_file())
    console.say(
        Styled("wrote ", "green"),
        f"{args.output} ({', '.join([to.name, *result.details])}): ",
        f"{console.plural(result.written.nodes, 'node')}, ",
        console.size(size),
    )
    _list("input", result.inputs)
    _list("output", result.outputs)
    if not conversion.embed and not args.dim and (axes := batch.could_free(module)):
        flags = shlex.join(word for axis in axes for word in ("--dim", f"{axis}=batch"))
        console.say(Styled(f"  for any batch size, add {flags}", "dim"))
    if args.verify or args.inputs:
        return verify.check(module, args.output, conversion, args.inputs)
    return 0


def _list(kind: str, values: Sequence[tuple[str, str]]) -> None:
    for name, type_ in values[:_LISTED]:
        console.say(f"  {kind:8}", Styled(name, "bold"), f"  {type_}")
    if len(values) > _LISTED:
        console.say(f"  {'':8}and {console.plural(len(values) - _LISTED, f'more {kind}')}")
