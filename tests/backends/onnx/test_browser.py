"""A pretrained network in a real browser, served from this machine."""

import functools
import http.server
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import hlo2graph
from tests.browser import browser as browser

CLASSIFY = """
const done = arguments[0];
(async () => {
  const ort = await import("/dist/ort.wasm.min.mjs");
  const session = await ort.InferenceSession.create("/model.onnx");
  const pixels = new Float32Array(await (await fetch("/pixels")).arrayBuffer());
  const image = new ort.Tensor("float32", pixels, [1, 3, 224, 224]);
  const results = await session.run({ [session.inputNames[0]]: image });
  return Array.from(results[session.outputNames[0]].data);
})().then(done, (error) => done(String(error)));
"""


@pytest.mark.external
def test_resnet_gives_xlas_class_in_chromium(browser, web_package, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    import pretrained

    forward, x = (
        jax.jit(pretrained.jax_function("resnet-50")),
        pretrained.example_input("resnet-50"),
    )
    want = np.asarray(forward(x))[0]
    hlo2graph.convert(forward.lower(x), tmp_path / "model.onnx", runtime="web")
    x.tofile(tmp_path / "pixels")
    (tmp_path / "dist").symlink_to(web_package)
    (tmp_path / "index.html").write_text("<!doctype html><title>ResNet</title>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            browser.set_script_timeout(600)
            browser.command_executor.client_config.timeout = 600
            browser.get(f"http://127.0.0.1:{server.server_port}/")
            got = browser.execute_async_script(CLASSIFY)
        finally:
            server.shutdown()
    assert isinstance(got, list), got
    assert np.argmax(got) == want.argmax()
    np.testing.assert_allclose(got, want, atol=1e-3)
