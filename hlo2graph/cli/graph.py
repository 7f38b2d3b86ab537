"""`hlo2graph graph`: draw a program's computational graph."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from hlo2graph import files
from hlo2graph.cli import console, options
from hlo2graph.errors import ConversionError

_EXAMPLES = """examples:
  hlo2graph graph model.pb -o graph.html
  hlo2graph graph dump --module 12 -o graph.svg"""


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "graph",
        help="draw a program's graph, as an interactive page, a picture or DOT",
        description="Draw a program's graph. The page is one file that works offline.",
        epilog=_EXAMPLES,
    )
    options.add_source_options(parser)
    parser.add_argument(
        "-o", "--output", required=True, type=Path, help="a file ending in .html, .svg or .dot"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from hlo2graph.explain import drawing

    drawing.writer(args.output)  # a wrong suffix is refused before the source is read
    with files.writing(args.output):
        place = files.place_of(args.output)
    module = options.load_source(args)
    if place.exists() and args.source.exists() and place.samefile(args.source):
        raise ConversionError(f"{args.output} is the source", fix="choose another output")
    with console.progress("laying out the graph"):
        drawing.draw(module, args.output)
    count = sum(len(computation.instructions) for computation in module.computations)
    size = console.size(args.output.stat().st_size)
    console.say(f"wrote {args.output}: {console.plural(count, 'instruction')}, {size}")
    return 0
