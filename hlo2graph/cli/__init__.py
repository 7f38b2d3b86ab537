"""The `hlo2graph` command. Exit codes: 0 done, 1 a mismatch, 2 bad input or a refusal."""

from __future__ import annotations

import argparse
import contextlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import hlo2graph
from hlo2graph import process
from hlo2graph.cli import capture, console, convert, graph, inspect, ops, options, run, verify

_EXAMPLES = """\
examples:
  hlo2graph convert model.pb -o model.onnx --verify
  hlo2graph capture -o dump -- python train.py
  hlo2graph inspect model.pb

`hlo2graph COMMAND --help` tells more."""
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports these signals


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hlo2graph",
        description="Convert an XLA program to ONNX, TensorFlow or PyTorch, and prove the result.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {hlo2graph.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (convert, verify, run, inspect, graph, capture, ops):
        command.add_parser(commands)
    for each in (parser, *commands.choices.values()):
        each.allow_abbrev = False  # so that a later option cannot break a script
        each.formatter_class = argparse.RawDescriptionHelpFormatter
        each.add_argument(
            "-q",
            "--quiet",
            action="store_true",
            default=argparse.SUPPRESS,
            help="print only warnings and errors",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    console.stand_in_for_closed_streams()
    try:
        with process.cleaning_up(), contextlib.ExitStack() as last:
            last.callback(sys.stdout.flush)
            return _run(_parser().parse_args(argv))
    except hlo2graph.ConversionError as error:
        console.error(error)
    except KeyboardInterrupt:
        console.error("interrupted")
        return _INTERRUPTED
    except OSError as error:
        console.drop_unwritten_output()
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has seen enough
            return _BROKEN_PIPE
        what = f"use {str(error.filename)[:200]}" if error.filename else "write the output"
        console.error(f"cannot {what}: {error.strerror or error}")
    return 2


def _run(args: argparse.Namespace) -> int:
    console.set_quiet("quiet" in args)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise hlo2graph.ConversionError(
            "the working folder no longer exists", fix="change to another folder"
        ) from None
    # The program that `capture` runs would inherit this.
    quiet = {} if args.run is capture.run else {"TF_CPP_MIN_LOG_LEVEL": "3"}
    with process.own_environment(**quiet), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", hlo2graph.ConversionWarning)
        warnings.showwarning = lambda message, *_, **__: console.warn(message)
        with options.custom_calls(args):
            code: int = args.run(args)
    return code
