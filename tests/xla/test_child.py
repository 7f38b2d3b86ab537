import copy
import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from hlo2graph import ConversionError, ConversionWarning
from hlo2graph.xla import child


def test_one_child_serves_every_thread():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: child.call(pow, n, 2), range(40))) == [
            n * n for n in range(40)
        ]
    assert child.call(os.getpid) == child.call(os.getpid) != os.getpid()


def test_arrays_keep_their_type_and_splats_their_size():
    array = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    splat = np.broadcast_to(np.float32(2), (2**20, 2**20))
    got, got_splat = child.call(copy.copy, (array, splat))
    assert got.dtype == array.dtype and got.tolist() == array.tolist()
    assert got_splat.shape == splat.shape and got_splat[5, 7] == 2


def test_errors_and_warnings_come_through():
    with pytest.raises(ConversionError) as caught:
        child.call(exec, "import hlo2graph; raise hlo2graph.ConversionError('why', fix='how')", {})
    assert (caught.value.reason, caught.value.fix) == ("why", "how")
    with pytest.raises(ZeroDivisionError):
        child.call(divmod, 1, 0)
    with pytest.warns(ConversionWarning, match="careful"):
        code = "import hlo2graph, warnings; warnings.warn('careful', hlo2graph.ConversionWarning)"
        child.call(exec, code, {})


def test_an_abort_is_an_error_with_its_cause_and_the_next_call_works(capfd):
    log = b"I0000 noise\\nF0000 00:00 1 shape.cc:12] Check failed: rank == 2\\n@ 0x7f stack\\n"
    code = f"import os; print('noise'); os.write(2, b'{log.decode()}'); os.abort()"
    with pytest.raises(
        ConversionError, match=r"aborted on this program: Check failed: rank == 2\n"
    ):
        child.call(exec, code, {})
    assert child.call(abs, -1) == 1
    assert capfd.readouterr() == ("", "")


def test_timeout():
    with pytest.raises(TimeoutError):
        child.call(time.sleep, 600, timeout=0.1)
    assert child.call(abs, -2, timeout=600) == 2


def test_the_child_follows_the_working_directory(tmp_path, monkeypatch):
    child.call(abs, 0)
    monkeypatch.chdir(tmp_path)
    assert child.call(os.getcwd) == os.getcwd()  # noqa: PTH109


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_child():
    """In a process of its own, since a signal that came at the wrong time would end the tests."""
    script = """if True:
        import os, signal, sys
        from hlo2graph.xla import child
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        first = child.call(os.getpid)
        work = f"import os, time; os.kill({os.getpid()}, {signal.SIGINT:d}); time.sleep(600)"
        try:
            child.call(exec, work, {})
        except KeyboardInterrupt:
            try:
                os.kill(first, 0)
            except ProcessLookupError:
                sys.exit(0)
        sys.exit(1)"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_busy_child_ends_with_an_unguarded_script_that_dies(tmp_path):
    pipe, script = tmp_path / "pipe", tmp_path / "script.py"
    os.mkfifo(pipe)
    work = f"import time; held = open({str(pipe)!r}, 'w'); time.sleep(600)"
    script.write_text(
        textwrap.dedent(f"""
            from hlo2graph.xla import child
            child.call(exec, {work!r}, {{}})
        """)
    )
    with subprocess.Popen([sys.executable, script]) as parent, pipe.open() as held:
        parent.kill()
        assert held.read() == ""  # the end of the pipe: its writer is gone
