import io
import sys

import pytest

from hlo2graph.cli import console


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_settings(monkeypatch):
    monkeypatch.setattr(console, "_quiet", False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_a_pipe_gets_no_colour_no_wrapping_and_no_progress(capsys):
    with console.progress("working"):
        console.say(console.Styled("word " * 100, "bold red"))
    assert tuple(capsys.readouterr()) == ("word " * 100 + "\n", "")


def test_a_terminal_gets_our_colour_and_none_from_the_text(monkeypatch):
    monkeypatch.setattr(sys, "stdout", Terminal())
    console.say(console.Styled("ours", "bold"), " [red]theirs[/red] :smile: \x1b[2J\r\u202e")
    assert sys.stdout.getvalue() == (
        "\x1b[1mours\x1b[0m [red]theirs[/red] :smile: \\x1b[2J\\r\\u202e\n"
    )


def test_progress_shows_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with console.progress("reading [model].pb"):
        pass
    assert "reading [model].pb" in sys.stderr.getvalue()


def test_text_that_the_stream_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", newline="\n"))
    console.say("é\udc80")
    assert sys.stdout.buffer.getvalue() == b"\\xe9\\udc80\n"


def test_quiet_keeps_warnings_and_errors(capsys):
    console.set_quiet(True)
    console.say("hidden")
    console.table(["hidden"], [["hidden"]])
    console.warn("w")
    console.error("e")
    assert tuple(capsys.readouterr()) == ("", "warning: w\nerror: e\n")


def test_table_aligns_and_keeps_a_cell_on_its_line(capsys):
    console.table(["name", "n"], [["a\nb", 1], ["c", 100]], right=["n"])
    assert capsys.readouterr().out == "  name    n\n  a\\nb    1\n  c     100\n"


def test_table_neither_wraps_nor_reads_markup(capsys):
    long = "[red]x[/red] :smile: " * 20 + "."
    console.table(["", ""], [["漢", long], ["abc", "d"], ["e", ""]])
    assert capsys.readouterr().out == f"  漢   {long}\n  abc  d\n  e\n"


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 bytes"), (999, "999 bytes"), (1500, "1.5 kB"), (10**6, "1.0 MB")]
)
def test_sizes(count, text):
    assert console.size(count) == text
