import runpy

import pytest

import hlo2graph
from tests.support import as_module


class Written:
    """A folder that `--to torch` wrote, as its user sees it."""

    def __init__(self, folder):
        self.folder = folder
        self.text = (folder / "model.py").read_text()

    def load(self, *args):
        return runpy.run_path(str(self.folder / "model.py"))["load"](*args)

    @property
    def forward(self):
        return self.text.partition("def forward")[2].partition("\n\n\n")[0]


@pytest.fixture
def write(tmp_path):
    """Converts a function or a program's text, into a new folder each time."""

    def convert(source, *inputs, **options):
        folder = tmp_path / f"model{len(list(tmp_path.iterdir()))}"
        hlo2graph.convert(as_module(source, *inputs), folder, to="torch", **options)
        return Written(folder)

    return convert
