"""No control character from a program, a model, a server or a file reaches the terminal."""

import json
import logging
import sys

import pytest

import overt
from overt.cli.terminal import escaped_output
from overt.printable import printable
from tests.support.scripted import write_task

HOSTILE = "\x1b]0;title\x07\x9b2J\rover\x08\u202e"
SHOWN = r"\x1b]0;title\x07\u009b2J\x0dover\x08\u202e"


def test_text_and_json_keep_their_meaning():
    assert printable("naïve\t日本語\r\n") == "naïve\t日本語\r\n"
    assert printable(HOSTILE) == SHOWN
    assert (
        json.loads(printable(json.dumps(HOSTILE + "\x7f", ensure_ascii=False))) == HOSTILE + "\x7f"
    )


@pytest.mark.parametrize(
    ("prints_data", "terminal", "expected"),
    [(False, False, SHOWN), (True, True, SHOWN), (True, False, HOSTILE)],
    ids=["results", "data on a terminal", "data in a pipe"],
)
def test_only_data_on_its_way_elsewhere_stays_exact(
    capsys, monkeypatch, prints_data, terminal, expected
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    with escaped_output(prints_data):
        sys.stdout.writelines([HOSTILE])
        print(HOSTILE, end="", file=sys.stderr)
    assert tuple(capsys.readouterr()) == (expected, SHOWN)


def test_a_progress_bar_can_still_draw(capsys):
    from rich.console import Console

    with escaped_output(False):
        Console(stderr=True, force_terminal=True, color_system="standard").print("x", style="bold")
    assert capsys.readouterr().err == "\x1b[1mx\x1b[0m\n"


def test_errors_and_logs_are_escaped_in_a_users_own_program(caplog):
    logging.getLogger("overt.runs").warning("the server said %s", HOSTILE)
    assert caplog.messages == [f"the server said {SHOWN}"]
    assert str(overt.ServerError(HOSTILE)) == SHOWN


@pytest.mark.slow
def test_a_programs_output_is_stored_exact_and_printed_escaped(tmp_path, overt_cli):
    task = write_task(tmp_path / "add.jsonl", problems=2)
    task.write_text(task.read_text().replace("add/1", json.dumps(HOSTILE)[1:-1]))
    printed = []
    for name, body in (("a", "return a"), ("b", f"raise ValueError({HOSTILE!r})")):
        (tmp_path / "rows").write_text(
            json.dumps({"task_id": "add/0", "completion": f"    {body}"})
        )
        printed.append(
            overt_cli("score", tmp_path / "rows", "--tasks", task, "--output", tmp_path / name)
        )
    printed.append(overt_cli("compare", tmp_path / "a", tmp_path / "b"))
    assert [result.code for result in printed] == [0, 0, 0]
    text = "".join(result.out + result.err for result in printed)
    assert SHOWN in text
    assert text == printable(text)
    assert "\x1b]0;title\x07" in next(overt.Run(tmp_path / "b").verdicts()).output
