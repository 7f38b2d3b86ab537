"""XLA's parser of HLO text. It can abort, so run it through `child.call`."""

from __future__ import annotations

from hlo2graph.errors import ConversionError
from hlo2graph.xla import private


def parse_text(text: str) -> bytes:
    """HLO text as a serialized HloModuleProto. The error holds the parser's own words."""
    try:
        return private.parse_hlo(text)
    except (RuntimeError, ValueError) as error:
        raise ConversionError(str(error)) from None
