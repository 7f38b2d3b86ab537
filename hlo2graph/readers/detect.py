"""Which form a source has, told by its content, and the reader that takes it from there."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from hlo2graph.errors import ConversionError
from hlo2graph.hlo import Module
from hlo2graph.readers.forms import dumps, proto
from hlo2graph.readers.forms.choice import Candidate, choose
from hlo2graph.readers.input import limits, saved_text, wrong_files
from hlo2graph.readers.input.mapped_file import read_file

_HEAD = 65536  # bytes; enough to tell a form
_INLINE = re.compile(r"\n|^(?:HloModule|module|func\.func) .*\{")  # a program, and not a path
_NAME = re.compile(r"(?:HloModule %?|module @)([\w.-]+)")


@dataclass(frozen=True)
class _Request:
    module: str | int | None
    entry: str | None
    dims: Any = None  # a SavedModel of ordinary ops is compiled for these sizes
    wrappers: int = 0

    def unwrapped(self) -> _Request:
        if self.wrappers == limits.WRAPPERS:
            raise limits.past_limit("the program is packed too many times over", limits.WRAPPERS)
        return replace(self, wrappers=self.wrappers + 1)


_Reader = Callable[[memoryview, _Request], Module]


def read(
    source: Any,
    *,
    module: str | int | None = None,
    entry: str | None = None,
    args: Any = None,
    dims: Any = None,
) -> Module:
    request = _Request(module, entry, dims)
    if isinstance(source, str) and _INLINE.search(source):
        return _read_text(source, request)
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source), request)
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_bytes(memoryview(bytes(source)), request)
    if isinstance(source, Module):
        return _only_entry(source, request)
    if hasattr(source, "DESCRIPTOR") and hasattr(source, "SerializeToString"):
        return _read_bytes(memoryview(source.SerializeToString()), request)
    if isinstance(source, io.IOBase) and source.readable():
        program = source.read()
    else:
        from hlo2graph.readers.forms import objects

        program = objects.read(source, args)
    if program is None:
        raise ConversionError(
            f"cannot read an XLA program from a {type(source).__name__}",
            fix="pass a path, bytes, a proto, JAX's Lowered, Compiled or Exported, or a tf.function"
            " with args=; for a function or a model, use from_jax or from_torch_xla",
        )
    if isinstance(program, str):
        return _read_text(program, request)
    return read(program, module=module, entry=entry)


def modules_in(source: str | os.PathLike[str]) -> list[Candidate]:
    """The modules of a dump folder. Any other source, a saved model's folder too, has none."""
    with contextlib.suppress(OSError):  # `read` says what is wrong with the path
        if (folder := Path(source)).is_dir() and not _container(folder):
            return dumps.modules(folder, _holds_program, read)
    return []


def _holds_program(path: Path) -> bool:
    """A quick look at the start of a file, for folders that hold other files too."""
    try:
        head = read_file(path)[:_HEAD]
        if _reader(head) is _read_gzip:
            head = memoryview(zlib.decompressobj(wbits=31).decompress(head, _HEAD))
        return _reader(head) is not _read_saved_text or any(saved_text.programs(_decode(head)))
    except (ConversionError, zlib.error):
        return False


def _read_path(path: Path, request: _Request) -> Module:
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        with _reading(path):
            return _read_folder(path, request)
    data = read_file(path)
    if path.name == "saved_model.pb" and data[:1] == b"\x08":
        return _read_path(path.parent, request)
    return _read_bytes(data, request)


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConversionError(
            f"cannot read {str(error.filename or folder)!r}: {error.strerror or error}",
            fix="make the folder and all in it readable",
        ) from error


def _container(folder: Path) -> str | None:
    if (folder / "saved_model.pb").exists() or (folder / "saved_model.pbtxt").exists():
        return "SavedModel"
    return "PyTorch/XLA" if (folder / "functions").is_dir() else None


def _read_folder(folder: Path, request: _Request) -> Module:
    if (container := _container(folder)) == "SavedModel":
        from hlo2graph.readers.forms import saved_model

        return saved_model.read(folder, entry=request.entry, dims=request.dims)
    if container == "PyTorch/XLA":
        from hlo2graph.readers.forms import torch_xla

        return _only_entry(torch_xla.read(folder), request)
    if not (candidates := dumps.modules(folder, _holds_program, read)):
        raise ConversionError(
            f"the folder {str(folder)!r} holds no XLA program",
            fix="pass a SavedModel, a folder saved by PyTorch/XLA, or one filled by --xla_dump_to;"
            " `hlo2graph capture` makes one",
        )
    chosen = choose(candidates, request.module, "the folder")
    return replace(chosen, read=partial(read, chosen.path, entry=request.entry)).read_with_values()


def _read_bytes(data: memoryview, request: _Request) -> Module:
    return _reader(data)(data, request)


def _reader(data: memoryview) -> _Reader:
    wrong_files.refuse_known_binary(data)
    return next((reader for test, reader in _FORMS if test(data)), _read_saved_text)


def _read_saved_text(data: memoryview, request: _Request) -> Module:
    return _read_text(_decode(data), request)


def _decode(data: memoryview) -> str:
    if (text := saved_text.decode(data)) is None:
        raise wrong_files.unknown_binary()
    return text


def _read_text(text: str, request: _Request) -> Module:
    # A training loop logs the same program at every step.
    programs = {
        found if isinstance(found, bytes) else found.body.strip(): found
        for found in saved_text.programs(text)
    }
    if not programs:
        raise wrong_files.unknown_text(text)
    candidates = []
    for number, (body, program) in enumerate(programs.items()):
        name = _NAME.search(body) if isinstance(body, str) else None
        reader = partial(_read_program, program, replace(request, module=None))
        candidates.append(Candidate(str(number), name[1] if name else "", len(body), reader))
    return choose(candidates, request.module, "the text").read()


def _read_program(program: saved_text.Program | bytes, request: _Request) -> Module:
    if isinstance(program, bytes):
        return _read_bytes(memoryview(program), request.unwrapped())
    if program.kind == "mlir":
        return _read_mlir(program.text, request)
    from hlo2graph.readers.forms import hlo_text
    from hlo2graph.readers.forms.proto import text

    readers = {"hlo": hlo_text.read, "pbtxt": text.read_text_proto, "json": text.read_json}
    return _only_entry(readers[program.kind](program.text, whole=program.whole), request)


def _read_mlir(data: memoryview | str, request: _Request) -> Module:
    from hlo2graph.readers.forms import stablehlo

    return stablehlo.read(data, entry=request.entry)


def _only_entry(module: Module, request: _Request) -> Module:
    if request.entry not in (None, module.entry.name):
        raise ConversionError(
            f"cannot start at {request.entry!r}: the source ({module.form}) has one entry,"
            f" {module.entry.name!r}",
            fix="leave out --entry, which picks a StableHLO function or a SavedModel's signature",
        )
    return module


def _read_gzip(data: memoryview, request: _Request) -> Module:
    unpacked = bytearray()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while chunk := file.read(2**24):
                unpacked += chunk
                limits.check_unpacked(len(unpacked), len(data))
    except (EOFError, OSError, zlib.error) as error:
        raise ConversionError(
            f"the gzip file is truncated or corrupt: {error}", fix="copy or download it again"
        ) from None
    return _read_bytes(memoryview(unpacked).toreadonly(), request.unwrapped())


def _one_module(read_it: _Reader) -> _Reader:
    """The reader of a form that holds one module, which the request may still name."""

    def reader(data: memoryview, request: _Request) -> Module:
        module = read_it(data, request)
        only = Candidate("0", module.name, len(data), lambda: module)
        return choose([only], request.module, "the file").read()

    return reader


def _one_entry(read_it: Callable[[memoryview], Module]) -> _Reader:
    return _one_module(lambda data, request: _only_entry(read_it(data), request))


def _jax_export() -> ModuleType:
    """Imported late, since it brings the StableHLO reader, which a proto does not need."""
    from hlo2graph.readers.forms import jax_export

    return jax_export


# The binary forms: a test of the first bytes, and the reader. What passes no test is text.
_FORMS: list[tuple[Callable[[memoryview], bool], _Reader]] = [
    (lambda data: data[:2] == b"\x1f\x8b", _read_gzip),
    (lambda data: data[:4] == b"ML\xefR", _one_module(_read_mlir)),
    (proto.looks_like, _one_entry(proto.read)),
    (lambda data: _jax_export().looks_like(data), _one_entry(lambda x: _jax_export().read(x))),
]
