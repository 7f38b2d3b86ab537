import importlib.util
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def openvino():
    if importlib.util.find_spec("openvino") is None:
        pytest.skip("needs the openvino extra")
    return "openvino"


@pytest.fixture(scope="session")
def web_package():
    """The folder of onnxruntime-web's built files."""
    script = "path.dirname(require.resolve('onnxruntime-web'))"
    found = shutil.which("node") and subprocess.run(["node", "-p", script], capture_output=True)
    if not found or found.returncode:
        pytest.skip("needs Node, with onnxruntime-web on NODE_PATH")
    return found.stdout.decode().strip()


@pytest.fixture(scope="session")
def web(web_package):
    return "web"
