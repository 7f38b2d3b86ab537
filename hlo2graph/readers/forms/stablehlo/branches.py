"""A loop written as jumps between blocks, as older importers wrote it, becomes a `while`."""

from __future__ import annotations

from hlo2graph.errors import ConversionError
from hlo2graph.xla.mlir_records import Block, Op, Value


def structured(blocks: list[Block]) -> Block:
    """The region as one block: its only one, or a run of loops of a header and a body each."""
    if len(blocks) == 1 and blocks[0].ops:
        return blocks[0]
    ops: list[Op] = []
    seen, at = {0}, blocks[0] if blocks else Block([], [])
    while at.ops and at.ops[-1].name == "cf.br":
        start = at.ops[-1]
        header = blocks[start.successors[0]]
        test = header.ops[-1]
        if test.name != "cf.cond_br" or seen & {*start.successors, *test.successors}:
            break
        seen |= {*start.successors, *test.successors}
        body, after = (blocks[index] for index in test.successors)
        back = body.ops[-1]
        if back.name != "cf.br" or back.successors != start.successors:
            break
        split = 1 + len(body.arguments)
        # The blocks after the header may use what it computes, so each part runs it again.
        step = [
            *header.ops[:-1],
            Op("cf.arguments", test.operands[1:split], body.arguments),
            *body.ops[:-1],
            Op("stablehlo.return", back.operands, []),
        ]
        check = [*header.ops[:-1], Op("stablehlo.return", test.operands[:1], [])]
        regions = [[Block(header.arguments, check)], [Block(header.arguments, step)]]
        final = [Value(argument.type) for argument in header.arguments]
        ops += [
            *at.ops[:-1],
            Op("stablehlo.while", start.operands, final, regions=regions),
            Op("cf.arguments", final, header.arguments),
            *header.ops[:-1],
            Op("cf.arguments", test.operands[split:], after.arguments),
        ]
        at = after
    if not at.ops or at.ops[-1].successors:
        raise ConversionError(
            "this MLIR jumps between blocks (the foreign dialect 'cf'), and not in a plain loop",
            fix="export it with stablehlo.while and stablehlo.case, as the frameworks do",
        )
    return Block(blocks[0].arguments, ops + at.ops)
