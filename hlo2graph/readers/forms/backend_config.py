"""A custom call's `backend_config`: JSON, or an MLIR dictionary, read without MLIR."""

from __future__ import annotations

import json
import re
from collections import deque
from typing import Any

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[-+\w.$]+|\S')
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_WORDS = {"true": True, "false": False, "unit": True}


def parse(config: bytes) -> dict[str, Any] | bytes:
    """A dictionary of plain values. Anything else stays as it is."""
    if not config.lstrip().startswith(b"{"):
        return config
    for read in (json.loads, _mlir):
        try:
            return read(config.decode())
        except (ValueError, IndexError, RecursionError):
            continue
    return config


def _mlir(text: str) -> dict[str, Any]:
    tokens = deque(_TOKEN.findall(text))
    value = _value(tokens)
    if tokens:
        raise ValueError(text)
    return value


def _value(tokens: deque[str]) -> Any:
    token = tokens.popleft()
    if token == "{":
        return dict(_items(tokens, "}", _entry))
    if token == "[":
        return _items(tokens, "]", _value)
    if token == "array":  # array<i64: 1, 2>
        _expect(tokens, "<")
        tokens.popleft()
        _accept(tokens, ":")
        return _items(tokens, ">", _value)
    if token == "dense":
        return _dense(tokens)
    if token.startswith('"'):
        return _string(token)
    if token in _WORDS:
        return _WORDS[token]
    if _accept(tokens, ":"):  # the number's type
        tokens.popleft()
    return int(token) if token.lstrip("-").isdigit() else float(token)


def _dense(tokens: deque[str]) -> Any:
    """`dense<[1, 2]> : tensor<2xi64>`, where one value may stand for a short vector."""
    _expect(tokens, "<")
    value = () if tokens[0] == ">" else _value(tokens)
    _expect(tokens, ">", ":", "tensor", "<")
    sizes = re.findall(r"(\d+)x", tokens.popleft())
    _expect(tokens, ">")
    if isinstance(value, tuple) or not sizes:
        return value
    if isinstance(value, str) or len(sizes) > 1 or len(sizes[0]) > 3:
        raise ValueError(value)
    return (value,) * int(sizes[0])


def _entry(tokens: deque[str]) -> tuple[str, Any]:
    key = tokens.popleft()
    return key.strip('"'), _value(tokens) if _accept(tokens, "=") else True


def _items(tokens: deque[str], closer: str, read: Any) -> tuple[Any, ...]:
    items: list[Any] = []
    while not _accept(tokens, closer):
        if items:
            _expect(tokens, ",")
        items.append(read(tokens))
    return tuple(items)


def _string(token: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        if len(code) == 2:
            return bytes.fromhex(code.decode())
        return {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(unescape, token[1:-1].encode()).decode()


def _accept(tokens: deque[str], token: str) -> bool:
    return tokens[0] == token and bool(tokens.popleft())


def _expect(tokens: deque[str], *expected: str) -> None:
    if not all(_accept(tokens, token) for token in expected):
        raise ValueError(expected)
