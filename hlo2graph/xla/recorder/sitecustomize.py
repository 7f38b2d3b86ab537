"""Records the arguments of each compiled module's last call, inside the user's own program.

XLA's snapshots would do, but it writes none for a program on several devices, and one more file
on every call. Python runs this file as it starts. That Python may be another one, without
hlo2graph, so the file stands alone, and keeps its private calls into JAX and TensorFlow here.

Beside a module's dump it writes `<module>.values.json`, which `readers/forms/recorded.py` reads.
Each array is a file that is named by its content, so equal weights are stored once.
"""

from __future__ import annotations

import collections
import hashlib
import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

FOLDER_VARIABLE = "HLO2GRAPH_RECORD_TO"
ARRAYS = "module_values"
SUFFIX = ".values.json"
_DUMPED = ".before_optimizations.hlo.pb"


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.records: dict[str, dict[str, Any]] = {}  # by the stem of a module's files
        self.uses: collections.Counter[str] = collections.Counter()  # of each array's file
        self.stored: dict[int, tuple[Any, dict[str, Any]]] = {}  # arrays that cannot change, by id
        self.given_up: set[str] = set()

    def dumped(self) -> set[str]:
        names = os.listdir(self.folder)  # noqa: PTH208 (quicker, for thousands of files)
        return {name.removesuffix(_DUMPED) for name in names if name.endswith(_DUMPED)}

    def record(self, stem: str, arguments: Callable[[], Sequence[Any]], immutable: bool) -> None:
        """Whatever goes wrong here, the program goes on. No record is better than an old one."""
        with self.lock:
            if stem in self.given_up:
                return
            try:
                self._record(stem, [self._store(x, immutable) for x in arguments()])
            except Exception as error:
                (self.folder / f"{stem}{SUFFIX}").unlink(missing_ok=True)
                self.complain(error, stem)

    def complain(self, error: Exception, what: str) -> None:
        if not self.given_up:
            print(f"warning: hlo2graph cannot record {what}: {error!r:.300}", file=sys.stderr)
        self.given_up.add(what)

    def _record(self, stem: str, arrays: list[dict[str, Any]]) -> None:
        old = self.records.get(stem, {"calls": 0, "arrays": [], "changed": []})
        pairs = enumerate(zip(old["arrays"], arrays, strict=False))
        changed = {*old["changed"], *(place for place, (a, b) in pairs if a != b)}
        new = {"calls": old["calls"] + 1, "arrays": arrays, "changed": sorted(changed)}
        # The record changes at once, so that a program that is killed leaves one whole call.
        scratch = self.folder / ARRAYS / f"{os.getpid()}.json"
        scratch.write_text(json.dumps(new))
        scratch.replace(self.folder / f"{stem}{SUFFIX}")
        self.records[stem] = new
        self.uses.update(array["file"] for array in arrays)
        self.uses.subtract(array["file"] for array in old["arrays"])
        for name in {array["file"] for array in old["arrays"]}:
            if not self.uses[name]:
                del self.uses[name]
                (self.folder / ARRAYS / name).unlink()

    def _store(self, value: Any, immutable: bool) -> dict[str, Any]:
        import numpy as np

        key = id(value)
        if immutable and key in self.stored and self.stored[key][1]["file"] in self.uses:
            return self.stored[key][1]
        array = np.asarray(value)
        data = np.ascontiguousarray(array).reshape(-1).view("u1").data
        name = f"{os.getpid()}-{hashlib.sha256(data).hexdigest()[:32]}"
        if name not in self.uses:
            (self.folder / ARRAYS / name).write_bytes(data)
        entry = {"file": name, "dtype": array.dtype.name, "dims": list(array.shape)}
        if immutable:
            self.stored[key] = weakref.ref(value, lambda _: self.stored.pop(key, None)), entry
        return entry


def _watch_jax(recorder: Recorder) -> None:
    """Every call goes through Python, where its arguments are whole arrays, whatever the mesh."""
    names = ("compiler", "pjit", "interpreters.pxla")
    modules: list[Any] = [sys.modules[f"jax._src.{name}"] for name in names]
    compiler, pjit, pxla = modules
    compile_, call = compiler.compile_or_get_cached, pxla.ExecuteReplicated.__call__
    _ = pjit._get_fastpath_data, pxla.MeshExecutable.create_cpp_call  # they must still exist
    stems: dict[int, str | None] = {}
    compiling = threading.RLock()

    def compiled(*args: Any, **kwargs: Any) -> Any:
        with compiling:
            before = recorder.dumped()
            executable = compile_(*args, **kwargs)
            stems[id(executable)] = min(recorder.dumped() - before, default=None)
        return executable

    def called(self: Any, *args: Any) -> Any:
        def arguments() -> Sequence[Any]:
            kept = [x for place, x in enumerate(args) if place in self.kept_var_idx]
            return self.in_handler([*kept, *(self.mut.in_mut if self.mut else ())])

        if stem := stems.get(id(self.xla_executable)):
            recorder.record(stem, arguments, immutable=not self.mut)
        return call(self, *args)

    compiler.compile_or_get_cached, pxla.ExecuteReplicated.__call__ = compiled, called
    pjit._get_fastpath_data = pxla.MeshExecutable.create_cpp_call = lambda *_, **__: None


def _watch_tensorflow(recorder: Recorder) -> None:
    """A function with jit_compile=True that Python calls takes its arguments, then its captures."""
    tf = sys.modules["tensorflow"]
    atomic = sys.modules["tensorflow.python.eager.polymorphic_function.atomic_function"]
    call = atomic.AtomicFunction.call_flat
    stems: dict[tuple[Any, ...], str | None] = {}

    def value(x: Any) -> Any:
        if x.dtype != tf.resource:
            return x
        dtype = x._handle_data.shape_and_type[0].dtype
        return tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.as_dtype(dtype))

    def called(self: Any, *args: Any) -> Any:
        try:
            attributes = self.cached_definition.attr if tf.executing_eagerly() else {}
            is_compiled = "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
            values = list(map(value, args)) if is_compiled else None
        except Exception as error:
            recorder.complain(error, "a tf.function")
            values = None
        if values is None:
            return call(self, *args)
        key = (self.name, *(tuple(x.shape) for x in values))
        before = None if key in stems else recorder.dumped()
        results = call(self, *args)
        if before is not None:
            stems[key] = max(recorder.dumped() - before, default=None)
        if stem := stems[key]:
            recorder.record(stem, lambda: values, immutable=False)
        return results

    atomic.AtomicFunction.call_flat = called


class _AfterImport(importlib.abc.MetaPathFinder):
    """Starts to watch a framework once the program has imported it."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.waiting = {"jax": _watch_jax, "tensorflow": _watch_tensorflow}

    def find_spec(self, name: str, *args: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self.waiting:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, *args) for finder in finders)), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def executed(module: Any) -> None:
                execute(module)
                try:
                    self.waiting.pop(name)(self.recorder)
                except Exception as error:  # a release that has changed what is private
                    self.recorder.complain(error, f"the calls of this {name}")

            spec.loader.exec_module = executed  # type: ignore[method-assign]
        return spec


def _start() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != here]
    if (folder := os.environ.get(FOLDER_VARIABLE)) and Path(folder).is_dir():
        Path(folder, ARRAYS).mkdir(exist_ok=True)
        sys.meta_path.insert(0, _AfterImport(Recorder(Path(folder))))
    # This file has taken the place of the environment's own, if that has one.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _start()
