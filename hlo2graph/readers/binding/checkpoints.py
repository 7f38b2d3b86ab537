"""Weights on disk in any format, told by content. Each library reads its own, and runs no code."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hlo2graph.errors import ConversionError, missing_extra
from hlo2graph.readers.binding import tensor_files
from hlo2graph.readers.input import limits
from hlo2graph.readers.input.mapped_file import read_file

_FORMATS = (
    "give a .safetensors or .npz file, a folder or index of shards, an Orbax folder,"
    " Flax's msgpack, a TensorFlow checkpoint, or a PyTorch state dict"
)
_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # its first pickle is this number
_MSGPACK_MAPS = {*range(0x81, 0x90), 0xDE, 0xDF}
_TABLE_END = bytes.fromhex("57fb808b247547db")  # of the index of a TensorFlow checkpoint
_STEP = re.compile(r"(?:.*\D)?(\d+)")  # the folder of one step, in a folder of checkpoints
# What a folder's weights are, by the first pattern that finds any.
_IN_A_FOLDER = ["*.safetensors.index.json", "*.safetensors", "*.index.json", "*.msgpack"]
_IN_A_FOLDER += ["pytorch_model*.bin", "*.npz"]
_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"


def read(path: Path) -> list[Any]:
    """The tree of arrays, under each set of names that the format gives them."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        with _reading(path, "folder of weights"):
            return _folder(path)
    if not os.path.exists(path) and os.path.exists(f"{path}.index"):  # noqa: PTH110
        return _tensorflow(path)
    data = read_file(path)
    if data[-8:] == _TABLE_END and path.suffix == ".index":
        return _tensorflow(path.with_suffix(""))
    if data[:1] == b"{" and b"\0" not in bytes(data[:8]):
        return [_merged(_shards(path, data))]
    return [_file(path)]


def _file(path: Path) -> Any:
    data = read_file(path)
    if data[:2] == b"PK" and data[8:9] != b"{":
        return _torch(path, mapped=True) if _holds_a_pickle(path) else tensor_files.npz(path)
    if tensor_files.is_safetensors(data):
        return tensor_files.safetensors(path, data)
    if data[:1] == b"\x80":
        if _OLD_TORCH in bytes(data[:32]):
            return _torch(path, mapped=False)
        what = "a pickle, which is never loaded"
    elif data and data[0] in _MSGPACK_MAPS:
        serialization = _library("flax.serialization", "flax", "Flax's msgpack")
        with _reading(path, "weights file"):
            return serialization.msgpack_restore(data)
    else:
        what = "in no format that hlo2graph reads" if data else "empty"
    raise ConversionError(f"the weights file {str(path)!r} is {what}", _FORMATS)


def _folder(folder: Path) -> list[Any]:
    if (folder / "_METADATA").exists():
        return [_orbax(folder)]
    inner = sorted(path for path in folder.iterdir() if path.is_dir())
    items = {path.name: path for path in inner if (path / "_METADATA").exists()}
    steps = {int(found[1]): path for path in inner if (found := _STEP.fullmatch(path.name))}
    if items and ((folder / "_CHECKPOINT_METADATA").exists() or not steps):
        trees = {name: _orbax(path) for name, path in items.items()}
        return [*trees.values(), trees] if len(trees) == 1 else [trees]
    for pattern in _IN_A_FOLDER:
        if found_files := sorted(folder.glob(pattern)):
            return read(found_files[0]) if len(found_files) == 1 else [_merged(found_files)]
    if (folder / "checkpoint").is_file() and any(folder.glob("*.index")):
        return _tensorflow(folder)
    if len(indexes := [*folder.glob("*.index"), *folder.glob("variables/*.index")]) == 1:
        return read(indexes[0])
    # Orbax writes a step under a temporary name until it is whole.
    if whole := [step for step, path in steps.items() if "-tmp" not in path.name]:
        return _folder(steps[max(whole)])
    raise ConversionError(f"the folder {str(folder)!r} holds no weights", _FORMATS)


def _shards(index: Path, data: memoryview) -> list[Path]:
    with _reading(index, "weights file"):
        names = sorted(set(json.loads(bytes(data))["weight_map"].values()))
        if outside := [name for name in names if Path(name).name != name]:
            raise ConversionError(
                f"the index {str(index)!r} names a file outside its folder: {outside[0]!r}",
                fix="put the shards beside the index",
            )
    return [index.parent / name for name in names]


def _merged(shards: list[Path]) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for shard in shards:
        if not isinstance(part := _file(shard), dict):
            raise ConversionError(f"the weights in {str(shard)!r} have no names", _FORMATS)
        if twice := merged.keys() & part.keys():
            raise ConversionError(
                f"two files in {str(shard.parent)!r} hold the weight {min(twice)!r}",
                fix="name the one file that you mean",
            )
        merged |= part
    return merged


def _orbax(folder: Path) -> Any:
    """As NumPy arrays, so that the devices that wrote it need not be here."""
    orbax = _library("orbax.checkpoint", "flax", "an Orbax checkpoint")
    import jax

    with _reading(folder, "Orbax checkpoint"), orbax.PyTreeCheckpointer() as checkpointer:
        described = checkpointer.metadata(folder.resolve()).item_metadata.tree

        def wanted(leaf: Any) -> Any:
            is_text = isinstance(leaf, orbax.metadata.StringMetadata)
            return orbax.RestoreArgs(restore_type=None if is_text else np.ndarray)

        return checkpointer.restore(folder.resolve(), restore_args=jax.tree.map(wanted, described))


def _holds_a_pickle(path: Path) -> bool:
    with _reading(path, "weights file"), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    limits.check_unpacked(sum(member.file_size for member in members), path.stat().st_size)
    return any(member.filename.endswith("/data.pkl") for member in members)


def _torch(path: Path, *, mapped: bool) -> Any:
    torch = _library("torch", "torch", "a PyTorch checkpoint")
    with _reading(path, "weights file"), warnings.catch_warnings(action="ignore"):
        try:
            return torch.load(path, "cpu", weights_only=True, mmap=mapped)
        except Exception as error:
            if "weights_only" not in str(error):
                raise
            raise ConversionError(
                f"the weights file {str(path)!r} holds pickled objects, which are never loaded",
                fix="save the tensors alone: torch.save(model.state_dict(), path)",
            ) from None


def _tensorflow(prefix: Path) -> list[Any]:
    """By the paths of attributes that lead to the variables, and by the variables' own names."""
    tf = _library("tensorflow", "tensorflow", "a TensorFlow checkpoint")
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    with _reading(prefix, "TensorFlow checkpoint"):
        reader = tf.train.load_checkpoint(str(prefix.absolute()))
        types = reader.get_variable_to_dtype_map()
        keys = [k for k in sorted(types) if types[k] != tf.string and "save_counter" not in k]
        arrays = {key: np.asarray(reader.get_tensor(key)) for key in keys}
        own = {}
        if "_CHECKPOINTABLE_OBJECT_GRAPH" in types:
            objects = reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
            nodes = TrackableObjectGraph.FromString(objects).nodes
            own = {x.checkpoint_key: x.full_name for node in nodes for x in node.attributes}
    by_path = {key.removesuffix(_VARIABLE).replace("..", "."): x for key, x in arrays.items()}
    by_name = {own.get(key) or key: x for key, x in arrays.items()}
    return [by_path, by_name] if len(by_name) == len(arrays) else [by_path]


def _library(name: str, extra: str, what: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise missing_extra(extra, f"reading {what}") from None


@contextlib.contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except ConversionError:
        raise
    except Exception as error:  # each library, and each layer in it, has errors of its own
        raise ConversionError(
            f"the {what} {str(path)!r} is unreadable, truncated or corrupt: {str(error)[:200]!r}",
            fix="copy all of it again",
        ) from None
