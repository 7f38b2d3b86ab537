"""`hlo2graph capture`: run an unchanged program, and keep the HLO that it compiles."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from hlo2graph.cli import console
from hlo2graph.cli.listing import print_modules
from hlo2graph.errors import ConversionError

_EXAMPLES = """examples:
  hlo2graph capture -o dump -- python train.py --steps 1
  hlo2graph capture -o dump --values -- python serve.py
  hlo2graph capture -o dump --auto-cluster -- python keras_model.py"""


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "capture",
        help="run a TensorFlow, JAX or PyTorch/XLA program, and keep the HLO that it compiles",
        description="Run an unchanged TensorFlow, JAX or PyTorch/XLA program, and keep the HLO "
        "that it compiles.\nCtrl-C ends the program, and keeps what it has compiled so far.",
        usage="%(prog)s -o DIR [--values] [--auto-cluster] [--quiet] -- COMMAND ...",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to dump to"
    )
    parser.add_argument(
        "--values",
        action="store_true",
        help="also keep the arguments of each module's last call, among which are the weights",
    )
    parser.add_argument(
        "--auto-cluster",
        action="store_true",
        help="make TensorFlow compile functions that lack jit_compile=True, on a CPU too",
    )
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run, after --"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from hlo2graph.explain.capture import capture

    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command:
        raise ConversionError(
            "there is no program to run",
            fix="put it after --, as in: hlo2graph capture -o dump -- python train.py",
        )
    if "--xla_dump_to" in os.environ.get("XLA_FLAGS", ""):
        console.warn(f"the dump goes to {args.output}, and not to the --xla_dump_to in XLA_FLAGS")
    captured = capture(command, args.output, auto_cluster=args.auto_cluster, values=args.values)
    if args.values and not any(module.with_values for module in captured.modules):
        console.warn(
            "no values were recorded. --values sees JAX's calls, and those of a tf.function with "
            "jit_compile=True that Python calls directly, unless Python ignores PYTHONPATH "
            "(-I or -E). Give a checkpoint with --weights, or for PyTorch/XLA use from_torch_xla"
        )
    print_modules(args.output, captured.modules)
    if captured.interrupted:
        return 130
    if captured.exit_code:
        console.error(
            f"the program failed with exit code {captured.exit_code}; "
            f"{args.output} holds what it had compiled by then"
        )
        return 2
    return 0
