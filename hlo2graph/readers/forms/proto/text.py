"""An HLO proto written as a text proto or as JSON, turned into its binary form."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, text_format

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.readers.forms import proto
from hlo2graph.readers.forms.proto.attributes import RETIRED_FIELDS
from hlo2graph.readers.forms.proto.schema import Proto, message_class

Path = tuple[str, ...]  # of field names, from the top message down

_TOKEN = re.compile(
    r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|#.*"""
    r"|(?P<name>\b[a-z]\w*+)(?=\s*[:{<])|[{}<>]"
)
# Messages of which our schema has every field, since any of them may change a value.
_COMPLETE = re.compile(r"instructions|\w+_numbers|\w+_options|slice_dimensions")
_BINARY = "correct it, or export the proto in binary form, with SerializeToString()"


def read_text_proto(text: str, *, whole: bool = True) -> Module:
    try:
        paths = set(_text_paths(text))
        message = _message(paths)
        text_format.Parse(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        if not whole:
            raise _cut_off("text proto") from None
        cause = str(error).split("': ")[-1].split(" : ")[-1]
        raise _syntax_error("text proto", error.GetLine(), error.GetColumn(), cause) from None
    except (RecursionError, ValueError) as error:
        raise ConversionError(f"the text proto is malformed: {error}", _BINARY) from None
    return _read(message, paths, "text")


def read_json(text: str, *, whole: bool = True) -> Module:
    try:
        document = json.loads(text)
        paths = set(_json_paths(document, ()))
        message = json_format.ParseDict(document, _message(paths), ignore_unknown_fields=True)
    except json.JSONDecodeError as error:
        if not whole:
            raise _cut_off("JSON") from None
        raise _syntax_error("JSON", error.lineno, error.colno, error.msg) from None
    except (json_format.ParseError, RecursionError, TypeError, ValueError) as error:
        raise ConversionError(f"the JSON is no HLO proto: {str(error)[:300]!r}", _BINARY) from None
    return _read(message, paths, "JSON")


def _text_paths(text: str) -> Iterator[Path]:
    stack: list[str] = []
    name = ""
    for token in _TOKEN.finditer(text):
        if token["name"]:
            name = token["name"]
            yield *stack, name
        elif token[0] in "{<":
            if len(stack) > 100:
                raise ValueError("its messages nest too deeply")
            stack.append(name)
        elif token[0] in "}>" and stack:
            name = stack.pop()  # the next message of a list has the same name


def _json_paths(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict):
        for key, item in value.items():
            inner = (*path, re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key))
            yield (*inner, item[:64]) if isinstance(item, str) else inner  # it may be an enum's
            yield from _json_paths(item, inner)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            yield from _json_paths(item, path)


def _message(paths: set[Path]) -> Proto:
    if ("hlo",) in paths:
        return message_class("HloSnapshot")()
    return message_class("HloProto" if ("hlo_module",) in paths else "HloModuleProto")()


def _read(message: Proto, paths: set[Path], syntax: str) -> Module:
    for path in sorted(paths):
        _refuse_unknown(message.DESCRIPTOR, path)
    return proto.read(message.SerializeToString(), f"{message.DESCRIPTOR.name} as {syntax}")


def _refuse_unknown(descriptor: Any, path: Path) -> None:
    """The parsers drop fields and enum values that our schema lacks. Some of them matter."""
    parent = ""
    for name, value in zip(path, (*path[1:], ""), strict=True):
        field = descriptor.fields_by_name.get(name)
        if field is None and _COMPLETE.fullmatch(parent) and name not in RETIRED_FIELDS.values():
            raise ConversionError(
                f"the proto has the field {name!r} in {parent}, which hlo2graph does not know,"
                " and which may change a value",
                fix="correct its name, or update hlo2graph if a newer XLA wrote it",
            )
        enum = field and field.enum_type
        if enum and value and not value.isdigit() and value not in enum.values_by_name:
            raise ConversionError(f"the proto's {name} is {value!r}, which hlo2graph does not know")
        if field is None or field.message_type is None:
            return
        descriptor, parent = field.message_type, name


def _cut_off(form: str) -> ConversionError:
    return ConversionError(f"the {form} is cut off: a bracket is still open", "save the whole text")


def _syntax_error(form: str, line: int | None, column: int | None, cause: str) -> ConversionError:
    place = f" at line {line}, column {column}" if line else ""
    return ConversionError(f"syntax error in the {form}{place}: {cause[:200]!r}", _BINARY)
