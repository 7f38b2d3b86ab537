"""Files that hold no XLA program: what each is, and the way from there."""

from __future__ import annotations

import re

from hlo2graph.errors import ConversionError

_EXPORT = "export the program as an HloModuleProto, HLO text or StableHLO"
_FROM_TF = (
    "wrap the model in tf.function(jit_compile=True), and save"
    ' f.experimental_get_compiler_ir(*args)(stage="hlo_serialized")'
)
_FROM_TORCH = "for a PyTorch model, call hlo2graph.from_torch_xla(model, *args)"
_AS_WEIGHTS = "pass the program as the source, and this file as --weights"
_UNPACK = "unpack it, and pass what it holds"

# How each starts, what it is, and the way out.
_FILES = (
    (rb"\x08\x01\x12[\x80-\xff]+[\x01-\x7f]\x0a", "the graph of a SavedModel", "pass its folder"),
    (
        rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
        "already an ONNX model",
        "pass the XLA program that it was made from",
    ),
    (rb"....TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _FROM_TF),
    (rb"PK\x03\x04.{26}[ -~]+?\.npy", "a NumPy .npz archive", _AS_WEIGHTS),
    (rb"PK\x03\x04.{26}[ -~]*data\.pkl", "a PyTorch checkpoint (a zip of pickles)", _FROM_TORCH),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras model (a zip archive)", _FROM_TF),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code and is never loaded", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "pass the program, and not its data"),
    (rb'.{4}\x00{4}\{\s*["}]', "a safetensors file, which holds only weights", _AS_WEIGHTS),
    (rb"GGUF", "a GGUF model", _EXPORT),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", "compressed, but not by gzip", _UNPACK),
    (rb"\x89PNG|\xff\xd8\xff|%PDF", "a picture or a PDF", _EXPORT),
    (rb"\x7fELF|BC\xc0\xde", "compiled code", _EXPORT),
    (
        # The first node: a name, then an op's, then inputs, a device or attributes.
        rb"\x0a[\x80-\xff]*[\x01-\x7f]\x0a[\x01-\x7f][ -~]+\x12[\x02-\x20][A-Z_]\w+(\x2a|\x0a|\Z)",
        "a TensorFlow GraphDef",
        _FROM_TF,
    ),
)
_TEXTS = (
    (r"version https://git-lfs", "a Git LFS pointer, and not the file itself", "run: git lfs pull"),
    (r"node\s*\{", "a TensorFlow GraphDef, as text", _FROM_TF),
    (r"ir_version:", "already an ONNX model, as text", _EXPORT),
    (r"(?i)<!doctype html|<html", "a web page", "download the raw file, or dump HLO as a proto"),
    (r"digraph\b", "a Graphviz drawing", _EXPORT),
    (r"\{ lambda\b", "a jaxpr", "save jax.jit(f).lower(*args).as_text()"),
    (
        r"(?s).*?\bIR \{\s*%0 = ",
        "PyTorch/XLA's own IR, and not HLO",
        "set XLA_SAVE_TENSORS_FMT=hlo, and run the program again",
    ),
    (r"<[\w.]+ object at 0x", "the printed name of a Python object", "save what .as_text() gives"),
)


def refuse_known_binary(data: memoryview) -> None:
    head = bytes(data[:1024])
    for pattern, what, fix in _FILES:
        if re.match(pattern, head, re.DOTALL):
            raise ConversionError(f"the file is {what}; it holds no XLA program to read", fix)


def unknown_binary() -> ConversionError:
    return ConversionError(
        "the file is corrupt, or is no XLA program in a form that hlo2graph knows", _EXPORT
    )


def unknown_text(text: str) -> ConversionError:
    head = text.lstrip("\ufeff \t\r\n")[:65536]
    if not head:
        return ConversionError("the file is empty", fix="write the program to it again")
    for pattern, what, fix in _TEXTS:
        if re.match(pattern, head):
            return ConversionError(f"the file is {what}; it holds no XLA program to read", fix)
    return ConversionError(
        f"the text holds no XLA program (no HloModule, MLIR module or HLO proto): {head[:40]!r}",
        _EXPORT,
    )
