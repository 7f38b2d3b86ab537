"""Runs an ONNX model in onnxruntime-web's WebAssembly backend, through Node."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import shutil
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hlo2graph.backends.onnx.running import signature
from hlo2graph.backends.runner import Arrays, Runner
from hlo2graph.errors import ConversionError

_INSTALL = "run `npm install onnxruntime-web` in this folder, or set NODE_PATH to where it is"


class _Node:
    """One process serves every model, since compiling the WebAssembly takes seconds."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[str] | None = None
        self.unused: list[int] = []  # the models that it may let go of
        self.lock = threading.Lock()
        atexit.register(self.stop)

    def ask(self, **request: Any) -> dict[str, Any]:
        with self.lock:
            process = self.process = self.process or _start()
            assert process.stdin and process.stdout
            request["unused"], self.unused[:] = list(self.unused), []
            reply = {"error": "Node stopped", "trapped": True}
            try:
                print(json.dumps(request), file=process.stdin, flush=True)
                reply = json.loads(process.stdout.readline() or json.dumps(reply))
            finally:
                if reply.get("trapped"):  # its memory is then of no use
                    self.stop()
        if reply.get("missing"):
            raise ConversionError("Node cannot find onnxruntime-web", fix=_INSTALL)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def cancel(self) -> None:
        if process := self.process:
            process.kill()


def _start() -> subprocess.Popen[str]:
    if not (node := shutil.which("node")):
        raise ConversionError(
            "running a model for the web needs Node, which is not installed",
            fix=f"install Node 20 or later, then {_INSTALL}",
        )
    script = Path(__file__).with_suffix(".js").read_text()  # as text, it finds modules from here
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [node, "--eval", script], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    )


_NODE = _Node()
_IDS = itertools.count()


def load(model: Path | onnx.ModelProto) -> Runner:
    proto, number = signature.read(model), next(_IDS)
    entries = [entry for x in proto.graph.initializer for entry in x.external_data]
    beside = {entry.value for entry in entries if entry.key == "location"}

    def start() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = model.absolute() if isinstance(model, Path) else Path(folder, "model.onnx")
            if not isinstance(model, Path):
                path.write_bytes(model.SerializeToString())
            external = [[name, str(path.with_name(name))] for name in beside]
            _NODE.ask(id=number, model=str(path), external=external)
        return _NODE.process

    holder = start()

    def run(arrays: Arrays) -> Arrays:
        nonlocal holder
        if holder is not _NODE.process:
            holder = start()
        with tempfile.TemporaryDirectory() as folder:
            for i, x in enumerate(arrays):
                x.tofile(Path(folder, f"input{i}"))
            inputs = [{"type": x.dtype.name, "dims": x.shape} for x in arrays]
            outputs = _NODE.ask(id=number, inputs=inputs, folder=folder)["outputs"]
            return [
                np.fromfile(Path(folder, f"output{i}"), y["type"]).reshape(y["dims"])
                for i, y in enumerate(outputs)
            ]

    weakref.finalize(run, _NODE.unused.append, number)
    return signature.runner("onnxruntime-web", proto, run, _NODE.cancel)
