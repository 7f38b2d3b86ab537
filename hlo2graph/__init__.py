"""Turn an XLA program into an ONNX model, a TensorFlow graph or a PyTorch module.

The names in `__all__` are the public interface. Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hlo2graph.errors import ConversionError, ConversionWarning

if TYPE_CHECKING:
    from hlo2graph.api import convert
    from hlo2graph.extensions import register_custom_call
    from hlo2graph.hlo import Module
    from hlo2graph.parity.report import Report
    from hlo2graph.parity.verification import verify
    from hlo2graph.readers import load
    from hlo2graph.readers.forms.objects import from_jax, from_torch_xla

__version__ = "0.1.0"
__all__ = [
    "ConversionError",
    "ConversionWarning",
    "Module",
    "Report",
    "convert",
    "from_jax",
    "from_torch_xla",
    "load",
    "register_custom_call",
    "verify",
]

# Each is imported at its first use, so that `hlo2graph --help` answers at once.
_HOMES = {
    "Module": "hlo",
    "Report": "parity.report",
    "convert": "api",
    "from_jax": "readers.forms.objects",
    "from_torch_xla": "readers.forms.objects",
    "load": "readers",
    "register_custom_call": "extensions",
    "verify": "parity.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hlo2graph' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hlo2graph.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
