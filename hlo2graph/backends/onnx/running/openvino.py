"""Runs an ONNX model in OpenVINO, on the CPU, with its telemetry off."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hlo2graph.backends.onnx.running import signature
from hlo2graph.backends.runner import Arrays, Runner
from hlo2graph.errors import missing_extra

# Left alone, OpenVINO computes in bfloat16 on a CPU that has it.
_CONFIG = {"INFERENCE_PRECISION_HINT": "f32"}
_TELEMETRY = "openvino_telemetry"


def load(model: Path | onnx.ModelProto) -> Runner:
    core = library().Core()
    source = core.read_model(model if isinstance(model, Path) else model.SerializeToString())
    compiled = core.compile_model(source, "CPU", _CONFIG)
    proto, request = signature.read(model), compiled.create_infer_request()
    ports = dict(enumerate(compiled.inputs))
    if len(ports) < len(proto.graph.input):  # it has dropped the unused inputs
        places = {x.name: i for i, x in enumerate(proto.graph.input)}
        ports = {places[name]: port for port in ports.values() for name in port.names & {*places}}

    def run(arrays: Arrays) -> Arrays:
        results = request.infer({port: arrays[i] for i, port in ports.items()})
        return [np.array(results[i]) for i in range(len(compiled.outputs))]

    return signature.runner("OpenVINO", proto, run, request.cancel)


def library() -> Any:
    """Importing OpenVINO reports usage over the network, unless its telemetry fails to import."""
    if importlib.util.find_spec("openvino") is None:
        raise missing_extra("openvino", "running a model in OpenVINO")
    modules: dict[str, Any] = sys.modules
    before, modules[_TELEMETRY] = modules.get(_TELEMETRY), None
    try:
        return importlib.import_module("openvino")
    finally:
        del modules[_TELEMETRY]
        if before:
            modules[_TELEMETRY] = before
