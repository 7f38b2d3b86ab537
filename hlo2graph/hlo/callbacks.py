"""The custom calls by which JAX runs Python code in the middle of a program."""

from __future__ import annotations

CURRENT = "xla_ffi_python_cpu_callback"
REACHED = "it takes a branch that needs a Python callback, such as that of a failed error check"
TARGETS = frozenset(
    f"xla_{kind}python_{platform}_callback"
    for kind in ("", "ffi_", "ffi_partitioned_", "buffer_")
    for platform in ("cpu", "gpu")
)
