"""MLIR text that its own parser does not take, rewritten so that it does, line for line."""

from __future__ import annotations

import re

# Until 2024, StableHLO's text held these lists as tensors.
_OLD_LIST = re.compile(
    rb"\b(base_dilations|broadcast_dimensions|broadcast_sizes|dimensions|edge_padding_high"
    rb"|edge_padding_low|fft_length|interior_padding|known_expanding_dimensions"
    rb"|known_nonexpanding_dimensions|lhs_dilation|limit_indices|permutation|rhs_dilation"
    rb"|slice_sizes|start_indices|strides|window_dilations|window_dimensions|window_reversal"
    rb"|window_strides) = dense<([-\w, \[\]]*)> : tensor<(\d{1,2})x(i64|i1)>"
)

# With --mlir-pretty-debuginfo, a location goes without its `loc(...)`, and a file without quotes.
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_PLACE = rb'[^\s"(),:]++:\d+:\d+(?: to \d*:\d+)?'
_NESTED = rb"(?!)"
for _ in range(8):  # a name holds a location, which may be a name again
    _NESTED = rb'\((?:%s|[^()"]++|%s)*+\)' % (_STRING, _NESTED)
_ONE = rb"(?:\[unknown\]|#loc\d*|%s|%s(?:%s)?)" % (_PLACE, _STRING, _NESTED)
_LOCATION = rb"%s(?:\n *at %s)*" % (_ONE, _ONE)  # a call site has a line for each caller
_IS_PRETTY = re.compile(
    rb"\[unknown\]|^#loc\d* = (?!loc\()|^\} *(?:#loc|%s)" % _PLACE, re.MULTILINE
)
_PRETTY = re.compile(
    rb"^(?P<alias>#loc\d* =) (?P<aliased>(?!loc\().*(?:\n *at .*)*)"
    rb"|(?<=[\w>})\]]) (?P<location>%s)(?=[,)]|[ \t]*$)|%s" % (_LOCATION, _STRING),
    re.MULTILINE,
)


def repaired(source: bytes) -> bytes:
    if b"stablehlo." in source:
        source = _OLD_LIST.sub(_as_array, source)
    return _PRETTY.sub(_as_location, source) if _IS_PRETTY.search(source) else source


def _as_array(match: re.Match[bytes]) -> bytes:
    name, items, length, element = match.groups()
    items = items[1:-1] if items.startswith(b"[") else b", ".join([items] * int(length))
    return b"%s = array<%s%s>" % (name, element, b": " + items if items else b"")


def _as_location(match: re.Match[bytes]) -> bytes:
    """Of a location, this keeps the name or the alias, which may name an argument."""
    if not (location := match["location"] or match["aliased"]):
        return match[0]
    name = re.match(rb"%s|#loc\d*$" % _STRING, location)
    written = b" loc(%s)" % (name[0] if name else b"unknown")
    return (match["alias"] or b"") + written + b"\n" * location.count(b"\n")
