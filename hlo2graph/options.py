"""The options of a conversion. Each field is also a flag, and holds what `--help` says of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from hlo2graph.errors import ConversionError

Precision: TypeAlias = Literal["source", "float32", "native"]
RuntimeName: TypeAlias = Literal["onnxruntime", "openvino", "web", "tensorrt"]
Quantization: TypeAlias = Literal["float16", "dynamic"]
RUNTIMES: tuple[str, ...] = get_args(RuntimeName)
OPSETS = range(13, 29)  # up to the newest that onnxruntime runs


def _option(default: Any, help: str, group: str = "converting", **parsing: Any) -> Any:
    """`group` is the flag's heading in `--help`, and `parsing` goes to argparse."""
    return field(default=default, metadata={"group": group, "help": help, **parsing})


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to convert. A backend's `Format` names the options that are for it alone."""

    precision: Precision = _option(  # noqa: RUF009
        "source",
        "f16 and bf16: round each step as the source does (the default), compute in float32 "
        "(fastest on a CPU), or keep the types (for GPU runtimes)",
        choices=get_args(Precision),
    )
    strict: bool = _option(False, "match XLA on NaN and -0 even where that is slower")
    trust_inputs: bool = _option(
        False, "promise that floats stay finite and indices in range, and get no checks for either"
    )
    optimize: bool = _option(True, "translate each instruction, and simplify nothing")
    channels_first: bool = _option(False, "make NHWC image inputs and outputs NCHW")
    opset: int | None = _option(
        None, f"the ONNX opset, {OPSETS[0]} to {OPSETS[-1]}", "ONNX", type=int, metavar="N"
    )
    runtime: RuntimeName | None = _option(  # noqa: RUF009
        None,
        "the runtime to write for, and to verify in (default: a portable file, and onnxruntime)",
        "ONNX",
        choices=RUNTIMES,
    )
    external_data: bool = _option(
        False, "put the weights in a .data file beside the model, whatever their size", "ONNX"
    )
    embed: bool = _option(
        False,
        "with --to saved-model: keep the program whole, in one XlaCallModule",
        "TensorFlow and TFLite",
    )
    quantize: Quantization | None = _option(  # noqa: RUF009
        None,
        "with --to tflite: store the weights as float16, or as int8 with dynamic ranges",
        "TensorFlow and TFLite",
        choices=get_args(Quantization),
    )
    layers: bool = _option(
        False,
        "with --to torch: write a tree of modules, with nn.Linear and the like, and one class for "
        "each repeated block",
        "PyTorch",
    )

    def __post_init__(self) -> None:
        if self.opset is not None and (type(self.opset) is not int or self.opset not in OPSETS):
            raise ConversionError(
                f"opset {self.opset!r} is not supported",
                fix=f"choose one from {OPSETS[0]} to {OPSETS[-1]}",
            )
        if self.strict and self.trust_inputs:
            raise ConversionError(
                "--strict adds checks for NaN, and --trust-inputs drops them", fix="leave one out"
            )
        for option, value in self.changed().items():
            if value not in (choices := option.metadata.get("choices", [value])):
                raise ConversionError(
                    f"there is no {option.name} {value!r}",
                    fix=f"choose one of {', '.join(choices)}",
                )

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Options:
        """From a function's arguments or a command's flags, which hold other things too."""
        return cls(**{option.name: values[option.name] for option in dataclasses.fields(cls)})

    def changed(self) -> dict[dataclasses.Field[Any], Any]:
        """The options that are not at their defaults."""
        values = {option: getattr(self, option.name) for option in dataclasses.fields(self)}
        return {option: value for option, value in values.items() if value != option.default}

    def flags(self) -> list[str]:
        """What asks for these options on the command line."""
        return [
            flag(option) if isinstance(option.default, bool) else f"{flag(option)} {value}"
            for option, value in self.changed().items()
        ]


def flag(option: dataclasses.Field[Any]) -> str:
    return "--" + "no-" * (option.default is True) + option.name.replace("_", "-")
