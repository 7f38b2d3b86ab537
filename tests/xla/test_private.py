import re
from pathlib import Path

import jaxlib._hlo
import pytest

import hlo2graph
from hlo2graph.xla import private


def test_a_call_that_jaxlib_has_lost_is_named(monkeypatch):
    monkeypatch.delattr(jaxlib._hlo, "hlo_module_from_text")
    with pytest.raises(hlo2graph.ConversionError, match=r"(?s)hlo_module_from_text.*upgrade"):
        private.parse_hlo("")


def test_no_other_module_imports_a_private_part_of_jax():
    pattern = re.compile(r"^\s*(from|import) jax\w*(\S*\._|\S* import (.*, )?(_|xla_client))", re.M)
    package = Path(hlo2graph.__file__).parent
    users = {path.name for path in package.rglob("*.py") if pattern.search(path.read_text())}
    assert users == {"private.py"}
