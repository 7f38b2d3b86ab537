"""The options that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlo2graph.cli import console
from hlo2graph.options import Options, flag

if TYPE_CHECKING:
    from hlo2graph.hlo import Module

_STDIN = Path("-")  # told from a file of that name, given as ./-, by identity


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=lambda text: _STDIN if text == "-" else Path(text),
        metavar="SOURCE",
        help="an XLA program in any form: a file, a folder, or - for standard input",
    )
    group = parser.add_argument_group("source and weights")
    group.add_argument(
        "--weights",
        type=Path,
        action="append",
        metavar="PATH",
        help="bind parameters, by name or position, to the arrays of a checkpoint: safetensors, "
        ".npz, Orbax, Flax, TensorFlow or PyTorch; may be repeated",
    )
    group.add_argument(
        "--keep-inputs",
        type=_names,
        metavar="A,B",
        help="keep these inputs, and make every other parameter a weight, with its recorded value "
        "or that from --weights",
    )
    group.add_argument(
        "--random-weights",
        action="store_true",
        help="make up seeded values for the weights that have none, and for elided constants",
    )
    group.add_argument(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="fix a symbolic dimension (batch=8), or free a static axis by naming it "
        "(image:0=batch); may be repeated",
    )
    for what in ("input", "output"):
        group.add_argument(
            f"--{what}-names",
            type=_names,
            metavar="A,B",
            help=f"rename the {what}s, in order",
        )
    group.add_argument(
        "--custom-call",
        type=_custom_call,
        action="append",
        default=[],
        metavar="TARGET=PROGRAM",
        help="convert the custom calls of that name as this XLA program, or with TARGET=identity "
        "as passing their operands on; may be repeated",
    )
    group.add_argument("--module", metavar="NAME", help="which module of a dump folder or a log")
    group.add_argument("--entry", metavar="NAME", help="which StableHLO function, or signature")


@contextlib.contextmanager
def custom_calls(args: argparse.Namespace) -> Iterator[None]:
    """The rules of `--custom-call` hold within this block."""
    with contextlib.ExitStack() as stack:
        for target, program in getattr(args, "custom_call", ()):
            from hlo2graph import extensions

            stack.enter_context(extensions.for_a_while())
            extensions.register_custom_call(target, program)
        yield


def load_source(args: argparse.Namespace) -> Module:
    from hlo2graph import pipeline, readers

    with console.progress(f"reading {args.source}"), pipeline.within_limits():
        return readers.load(
            sys.stdin.buffer.read() if args.source is _STDIN else args.source,
            weights=args.weights,
            keep_inputs=args.keep_inputs,
            random_weights=args.random_weights,
            dims=dict(args.dim),
            input_names=args.input_names,
            output_names=args.output_names,
            module=args.module,
            entry=args.entry,
        )


def add_conversion_options(parser: argparse.ArgumentParser) -> None:
    group = functools.cache(parser.add_argument_group)
    for option in dataclasses.fields(Options):
        parsing: dict[str, Any] = dict(option.metadata, dest=option.name, default=option.default)
        if isinstance(option.default, bool):
            parsing["action"] = "store_false" if option.default else "store_true"
        group(parsing.pop("group")).add_argument(flag(option), **parsing)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _custom_call(text: str) -> tuple[str, str | Path]:
    target, _, program = text.partition("=")
    if not target or not program:
        raise argparse.ArgumentTypeError(f"{text!r} is neither TARGET=identity nor TARGET=PROGRAM")
    return target, program if program == "identity" else Path(program)


def _dim(text: str) -> tuple[str, int | str]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or not (size.isdecimal() or size.isidentifier()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=SIZE, as in batch=8, nor INPUT:AXIS=NAME, as in image:0=batch"
        )
    return name, int(size) if size.isdecimal() else size
