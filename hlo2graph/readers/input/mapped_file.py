"""The bytes of a user's file, without a copy where it is large."""

from __future__ import annotations

import mmap
import stat
from pathlib import Path

from hlo2graph.errors import ConversionError

# A mapped file must not change while it is in use, so only those are mapped where it pays.
_MAP_FROM = 2**24


def read_file(path: Path) -> memoryview:
    try:
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise ConversionError(f"cannot read {str(path)!r}: it is not a file")
        with path.open("rb") as file:
            if status.st_size < _MAP_FROM:
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except FileNotFoundError:
        raise ConversionError(f"no such file: {str(path)!r}", fix="check the path") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConversionError(f"cannot read {str(path)[:200]!r}: {cause}") from None
