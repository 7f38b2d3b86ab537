"""What to say where a file and the installed jaxlib, or jaxlib and we, are not of one age."""

from __future__ import annotations

import importlib.metadata
import sys

from hlo2graph.errors import ConversionError

NEWEST_TESTED = "0.12"


def installed() -> str:
    return f"jaxlib {importlib.metadata.version('jaxlib')}"


def upgrade() -> str:
    """How to get a jaxlib that reads today's files."""
    python = " in Python 3.12 or newer, which today's JAX needs" * (sys.version_info < (3, 12))
    return f"upgrade JAX with `pip install --upgrade jax`{python}"


def newer_file(evidence: str, otherwise: str = "") -> ConversionError:
    """`otherwise` is a second way out."""
    return ConversionError(
        f"this program is newer than the installed {installed()}: {evidence}",
        fix=f"{upgrade()}; or {otherwise}" if otherwise else upgrade(),
    )
