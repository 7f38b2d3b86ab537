"""Runs a TFLite model in LiteRT's interpreter, with its default delegate, XNNPACK."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from hlo2graph import process
from hlo2graph.backends.runner import Arrays, Runner, declared
from hlo2graph.errors import missing_extra


def open_model(content: bytes) -> Any:
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError as error:
        raise missing_extra("tensorflow", "running a TFLite model in LiteRT") from error
    return Interpreter(model_content=content)


def load(model: Path | bytes) -> Runner:
    interpreter = open_model(model.read_bytes() if isinstance(model, Path) else model)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: Arrays) -> Arrays:
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
        with process.without_native_messages():
            interpreter.allocate_tensors()
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]

    shapes = [declared(x["dtype"], x["shape_signature"].tolist()) for x in inputs]
    return Runner("LiteRT", [x["name"] for x in inputs], shapes, [y["name"] for y in outputs], run)
