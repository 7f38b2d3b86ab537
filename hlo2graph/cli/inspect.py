"""`hlo2graph inspect`: what a program holds, what it costs, and whether it converts."""

from __future__ import annotations

import argparse
import textwrap
from pathlib import Path
from typing import Any

from hlo2graph.cli import console, options
from hlo2graph.cli.console import Styled, plural
from hlo2graph.cli.listing import print_modules

_EXAMPLES = """examples:
  hlo2graph inspect model.pb
  hlo2graph inspect dump                 list the modules of a dump folder
  hlo2graph inspect dump --module 12 --json"""
_ARRAYS_LISTED, _HEAVIEST_LISTED = 12, 5

Report = dict[str, Any]


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect",
        help="show what a program holds, what it costs, and whether it converts",
        description="Show a program's signature, weights, ops and cost, and whether it converts.",
        epilog=_EXAMPLES,
    )
    options.add_source_options(parser)
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from hlo2graph.explain import inspection
    from hlo2graph.readers import detect

    folder = Path(args.source)
    if args.module is None and len(modules := detect.modules_in(folder)) > 1:
        if args.json:
            console.print_json(inspection.inspect_folder(modules))
        else:
            print_modules(folder, modules)
        return 0
    module = options.load_source(args)
    with console.progress("inspecting"):
        report = inspection.inspect(module)
    if args.json:
        console.print_json(report)
        return 0
    for section in (_print_summary, _print_arrays, _print_ops, _print_cost, _print_verdict):
        section(report)
    return 0


def _heading(title: str, rest: str) -> None:
    console.say()
    console.say(Styled(title, "bold"), f": {rest}")


def _print_summary(report: Report) -> None:
    console.say(Styled(report["name"], "bold"))
    sizes = [plural(report[f"{noun}s"], noun) for noun in ("instruction", "computation")]
    rows = [
        ["format", report["format"]],
        ["producer", report["producer"] or "not recorded"],
        ["size", " in ".join(sizes)],
    ]
    if mesh := report["mesh"]:
        kind = "already partitioned" if mesh["partitioned"] else "code for each device"
        rows.append(["devices", report["devices"]])
        rows.append(
            ["mesh", f"{mesh['description']}; {'only hints' if mesh['only_hints'] else kind}"]
        )
        for body in mesh["manual_bodies"][:_ARRAYS_LISTED]:
            over = f", over {', '.join(body['axes'])}" if body["axes"] else ""
            rows.append(
                [
                    "manual",
                    f"{body['computation']}: {plural(body['instructions'], 'instruction')}{over}",
                ]
            )
    console.table(["", ""], rows)


def _print_arrays(report: Report) -> None:
    weights = [array for array in report["inputs"] if array["role"] == "weight"]
    feeds = {pair["output"]: pair["input"] for pair in report["feedback"]}

    def remark(title: str, array: Report) -> str:
        if title == "inputs":
            words = [array["role"]] * bool(weights) + ["changed"] * bool(array["changed"])
            return ", ".join(words)
        fed = feeds.get(array["name"]) if title == "outputs" else None
        return f"feeds {console.clipped(fed, 72)}" if fed else ""

    for title in ("inputs", "outputs", "weights"):
        arrays = report[title]
        sizes = [array["bytes"] for array in arrays]
        total = f", {console.size(sum(sizes))}" if sizes and None not in sizes else ""
        _heading(title, f"{len(arrays):,}{total}" if arrays else "none")
        # The data comes first, since it is what a newcomer looks for among a hundred weights.
        shown = sorted(arrays, key=lambda array: array.get("role") == "weight")[:_ARRAYS_LISTED]
        if len(arrays) <= _ARRAYS_LISTED:
            shown = arrays
        rows = [[console.clipped(a["name"], 72), a["shape"], remark(title, a)] for a in shown]
        console.table(["", "", ""], rows)
        if len(arrays) > _ARRAYS_LISTED:
            console.say(
                Styled(f"  and {len(arrays) - len(rows):,} more, which --json lists", "dim")
            )
        if title == "inputs" and weights:
            advice = "to bind them, give --weights or --random-weights"
            if all(array["has_value"] for array in weights):
                advice = "to bind their recorded values, name the others in --keep-inputs"
            console.say(f"  like weights: {len(weights):,}; {advice}")
        if title == "outputs" and feeds:
            console.say(f"  a training step: {plural(len(feeds), 'output')} fed back as inputs")
    constants = report["constants"]
    elided = f"; {constants['elided']:,} with lost values" if constants["elided"] else ""
    _heading("constants", f"{constants['count']:,}, {console.size(constants['bytes'])}{elided}")


def _print_ops(report: Report) -> None:
    _heading("ops", _counts(report["dtypes"]))
    rows = [[op, f"{sum(by.values()):,}", _counts(by)] for op, by in report["ops"].items()]
    console.table(["opcode", "count", "by dtype"], rows, right=["count"])
    if report["custom_calls"]:
        _heading("custom calls", _counts(report["custom_calls"]))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _print_cost(report: Report) -> None:
    cost = report["cost"]
    flops, traffic = console.scaled(cost["flops"], "FLOP"), console.size(cost["bytes"])
    _heading("cost of one run", f"about {flops}, and {traffic} read and written")
    for note in cost["notes"]:
        console.say(Styled(f"  {note}", "dim"))
    heaviest = cost["most_flops"][:_HEAVIEST_LISTED]
    heaviest += [row for row in cost["most_bytes"][:_HEAVIEST_LISTED] if row not in heaviest]
    rows = [
        [
            console.clipped(row["instruction"], 32),
            row["opcode"],
            console.clipped(row["shape"], 32),
            f"{row['runs']:,}",
            console.scaled(row["flops"], "FLOP"),
            console.size(row["bytes"]),
            console.clipped(row["source"] or row["op_name"] or "", 100),
        ]
        for row in heaviest
    ]
    if rows:
        origin = "from" if any(row[-1] for row in rows) else ""
        headers = ["heaviest", "opcode", "shape", "runs", "FLOPs", "bytes", origin]
        console.table(headers, rows, right=["runs", "FLOPs", "bytes"])


def _print_verdict(report: Report) -> None:
    console.say()
    verdict = Styled("yes", "bold green") if report["converts"] else Styled("no", "bold red")
    console.say(Styled("converts", "bold"), ": ", verdict, always=True)
    for obstacle in report["obstacles"]:
        console.say(textwrap.indent(obstacle["message"], "  "), always=True)
    for row in report["targets"] if report["converts"] else ():
        name = row["target"] + (f" --runtime {row['runtime']}" if row["runtime"] else "")
        answer = "yes" if row["converts"] else f"no: {' '.join(row['reason'].split())}"
        console.say(f"  {name:28}", console.clipped(answer, 200))
