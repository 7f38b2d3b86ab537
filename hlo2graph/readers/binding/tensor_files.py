"""The arrays of a .safetensors or .npz file. Those of safetensors are views of it."""

from __future__ import annotations

import contextlib
import json
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import dtypes

# The safetensors library would copy each array, and has no bf16 or f8 for NumPy.
_SAFETENSORS_TYPES = {
    **{name.upper().replace("S", "I"): dtype for name, dtype in dtypes.BY_NAME.items()},
    "BOOL": dtypes.PRED,
    "F8_E4M3": dtypes.BY_NAME["f8e4m3fn"],
    "F8_E4M3FNUZ": dtypes.BY_NAME["f8e4m3fnuz"],
    "F8_E5M2": dtypes.BY_NAME["f8e5m2"],
    "F8_E5M2FNUZ": dtypes.BY_NAME["f8e5m2fnuz"],
    "F8_E8M0": dtypes.BY_NAME["f8e8m0fnu"],
}
_RESAVE = "save the weights with safetensors, or with numpy.savez(path, **{name: array})"


def is_safetensors(data: memoryview) -> bool:
    """It starts with the length of its header, whose upper bytes are zero, and then that JSON."""
    return data[5:9] == b"\0\0\0{"


def safetensors(path: Path, data: memoryview) -> dict[str, np.ndarray]:
    with _reading(path):
        return _safetensors(data)


def npz(path: Path) -> dict[str, np.ndarray]:
    with _reading(path):
        return _npz(path)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        AttributeError,
        EOFError,
        KeyError,
        MemoryError,  # a header may claim any size
        OSError,
        OverflowError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
        struct.error,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ConversionError(
            f"the weights file {str(path)!r} is truncated or corrupt: {str(error)[:200]!r}", _RESAVE
        ) from None


def _safetensors(data: memoryview) -> dict[str, np.ndarray]:
    (length,) = struct.unpack_from("<Q", data)
    header, body = json.loads(bytes(data[8 : 8 + length])), data[8 + length :]
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ConversionError(f"the weight {name!r} has the unknown type {entry['dtype']!r}")
        if not 0 <= start <= end <= len(body):
            raise ValueError(f"{name} lies outside the file")
        flat = np.frombuffer(body[start:end], _SAFETENSORS_TYPES[entry["dtype"]])
        arrays[name] = flat.reshape(entry["shape"])
    return arrays


def _npz(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        assert archive.zip is not None
        members = archive.zip.infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            raise ConversionError(
                f"the weights file {str(path)!r} is a zip archive of more than arrays", _RESAVE
            )
        try:
            arrays = dict(archive)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            reason = "the weights hold pickled objects, which are never loaded"
            raise ConversionError(reason, _RESAVE) from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError("a member is no NumPy array")
    return arrays
