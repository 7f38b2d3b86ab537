"""Protobuf's wire format, as far as it takes to leave large constants where they lie in the file.

The protobuf library would copy them, and reads no message over 2 GB.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hlo2graph.errors import ConversionError
from hlo2graph.varint import field_header

Place = tuple[int, ...]  # at each level, which occurrence of the field holds the next
LARGE = 4096  # bytes; below this, a copy is quicker than a look inside

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    start: int  # of the tag
    body: int  # of the payload; for a scalar, the same as `end`
    end: int  # past the data's end where the file is cut off


def damaged(detail: str) -> ConversionError:
    return ConversionError(
        f"the HLO proto is truncated or corrupt: {detail}",
        fix='copy or write it again, in binary mode: open(path, "wb")',
    )


def first_field(data: memoryview) -> Field:
    return _field(data, 0)


def fields(data: memoryview) -> Iterator[Field]:
    at = 0
    while at < len(data):
        field = _field(data, at)
        if field.end > len(data):
            raise damaged(f"a field runs {field.end - len(data):,} bytes past the end")
        yield field
        at = field.end


def detach(
    data: memoryview, path: tuple[int, ...], raw: frozenset[int]
) -> tuple[bytes, dict[Place, tuple[int, memoryview]]]:
    """Cut large payloads out of the messages that the field numbers in `path` lead to.

    Gives the rest of `data`, and for each such message the number and the bytes of the field that
    was cut. Only a field in `raw` is cut, and only where it is written in one piece.
    """
    detached: dict[Place, tuple[int, memoryview]] = {}

    def cut(message: memoryview, place: Place) -> bytes:
        found = [field for field in fields(message) if field.number in raw]
        if len(found) != 1 or found[0].body == found[0].end:
            return bytes(message)
        number, start, body, end = found[0]
        detached[place] = number, message[body:end]
        return b"".join((message[:start], message[end:]))

    def descend(message: memoryview, place: Place) -> bytes:
        if len(place) == len(path):
            return cut(message, place)
        wanted, kept = path[len(place)], 0
        seen: Counter[int] = Counter()
        pieces: list[bytes | memoryview] = []
        for number, start, body, end in fields(message):
            if number == wanted and end - body >= LARGE:
                inner = descend(message[body:end], (*place, seen[number]))
                pieces += [message[kept:start], field_header(number, len(inner)), inner]
                kept = end
            seen[number] += message[start] & 7 == _DELIMITED
        return b"".join((*pieces, message[kept:]))

    return descend(data, ()), detached


def _field(data: memoryview, start: int) -> Field:
    tag, at = _varint(data, start)
    kind = tag & 7
    if kind == _DELIMITED:
        size, at = _varint(data, at)
        return Field(tag >> 3, start, at, at + size)
    if kind != _VARINT and kind not in _FIXED_SIZES:
        raise damaged("it holds bytes that are no protobuf field")
    end = _varint(data, at)[1] if kind == _VARINT else at + _FIXED_SIZES[kind]
    return Field(tag >> 3, start, end, end)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data) and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise damaged("it ends in the middle of a number")
