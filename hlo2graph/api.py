"""`convert`, the library's main entry."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hlo2graph import files, outputs, pipeline, readers
from hlo2graph.backends import formats
from hlo2graph.backends.formats import Format
from hlo2graph.errors import ConversionError, ConversionWarning
from hlo2graph.hlo import Module
from hlo2graph.options import Options, Precision, Quantization, RuntimeName, flag


def convert(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    to: str | None = None,
    opset: int | None = None,
    runtime: RuntimeName | None = None,
    external_data: bool = False,
    weights: Any = None,
    keep_inputs: Sequence[str | int] | None = None,
    random_weights: bool = False,
    dims: Mapping[str, int | str] | None = None,
    input_names: Sequence[str] | Mapping[str, str] | None = None,
    output_names: Sequence[str] | Mapping[str, str] | None = None,
    module: str | int | None = None,
    entry: str | None = None,
    args: Any = None,
    precision: Precision = "source",
    strict: bool = False,
    trust_inputs: bool = False,
    optimize: bool = True,
    channels_first: bool = False,
    embed: bool = False,
    quantize: Quantization | None = None,
    layers: bool = False,
    verify: bool = False,
    inputs: Any = None,
) -> Any:
    """Convert an XLA program, and write it at `output` or, with no output, return it.

    `source`, and the arguments from `weights` to `args`, are those of `load`.

    Args:
        to: "onnx", "graphdef", "saved-model", "tflite" or "torch". Left out, it follows the
            output's suffix, and with no output it is "onnx".
        opset: The ONNX opset.
        runtime: Where the ONNX file must be right: "onnxruntime", "openvino", "web" or
            "tensorrt". Left out, the file is portable.
        external_data: Put the weights of an ONNX model in a file beside it.
        precision: How f16 and bf16 are written: "source" rounds at each step as the program does,
            "float32" does not round, and "native" keeps the types.
        strict: Match XLA on NaN and -0 even where that slows an ordinary network.
        trust_inputs: Promise that floats stay finite and indices in range, and drop the checks.
        optimize: False gives the literal graph.
        channels_first: Make NHWC image inputs and outputs NCHW.
        embed: For "saved-model": keep the program whole, in one XlaCallModule.
        quantize: For "tflite": "float16" or "dynamic", which its converter then applies.
        layers: For "torch": write a tree of modules, with `nn.Linear` and the like.
        verify: Compare the result with XLA on seeded inputs, and refuse it if they differ.
        inputs: Verify on these, which are as for `verify`.

    Returns:
        None if there is an output. Otherwise an `onnx.ModelProto`, a `GraphDef`, a `tf.Module`,
        the bytes of a TFLite model, or an `nn.Module`.

    Raises:
        ConversionError: The input is bad or cannot be converted. Nothing was written.
    """
    options = Options.among(locals())
    path = None if output is None else Path(output)
    chosen = plan(path, to, options, [source, weights, inputs])
    with pipeline.within_limits():
        program = readers.load(
            source,
            weights=weights,
            keep_inputs=keep_inputs,
            random_weights=random_weights,
            dims=dims,
            input_names=input_names,
            output_names=output_names,
            module=module,
            entry=entry,
            args=args,
        )
    if path is None:
        return _export(program, None, chosen, options, verify, inputs)
    with files.replacing(path) as scratch:
        return _export(program, scratch, chosen, options, verify, inputs)


def plan(
    output: Path | None, to: str | None, options: Options, sources: Sequence[object]
) -> Format:
    """The format, once all that can be checked before any work is found right."""
    chosen = formats.choose(to, output)
    for option in options.changed():
        takers = [name for name, each in formats.FORMATS.items() if option.name in each.options]
        if takers and chosen.name not in takers:
            raise ConversionError(
                f"--to {chosen.name} has no {option.name.replace('_', ' ')} option",
                fix=f"leave out {flag(option)}, or use --to {takers[0]}",
            )
    if options.embed and options != Options(embed=True):
        raise ConversionError(
            "--embed keeps the program unchanged", fix="leave out the options that would change it"
        )
    if output is not None:
        outputs.check_output(output, chosen, sources)
    return chosen


def _export(
    module: Module, output: Path | None, to: Format, options: Options, verify: bool, inputs: Any
) -> Any:
    model = pipeline.export(module, output, to, options).written.model
    if verify or inputs is not None:
        from hlo2graph.parity import verification

        report = verification.verify(
            module,
            output or model,
            inputs,
            channels_first=options.channels_first,
            runtime=options.runtime,
            trust_inputs=options.trust_inputs,
        )
        if report.verdict == "mismatch":
            raise ConversionError(
                f"the converted model differs from XLA\n{report}",
                fix="convert without verifying, then run `hlo2graph verify --bisect`",
            )
        for caution in [*report.warnings, *([] if report else [report.summary])]:
            warnings.warn(caution, ConversionWarning, stacklevel=3)
    return model
