"""The private tests' encodings and limits."""

import gzip
import json
import os
import pickle
import subprocess
import sys
import zlib
from base64 import b64encode

import pytest

from overt.errors import InputError
from overt.settings.layers import Layer
from overt.tasks.builtin.livecodebench import private_tests
from overt.tasks.registry import load_tasks
from tests.support.livecodebench import DOUBLES, as_json, packed, row, write_rows

ODD = [('é😀 "\\\n' * 40, "\\\\\\u1234"), ("", "\ud800" + "x" * 300)]
TEXT = as_json([("5\n", "10\n")])


def cases_of(text, folder):
    write_rows(folder, [row("a", public=[], private_test_cases=text)])
    [task] = load_tasks(["livecodebench@v1"], [Layer("argument", "", {"data_dir": str(folder)})])
    return list(task._cases(task.problems()[0]))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [None, 2, 3, 4, 5])
def test_cases_equal_what_the_standard_library_reads(tmp_path, monkeypatch, protocol):
    """Pieces of a few bytes put a boundary inside every escape and character."""
    text = as_json(ODD) if protocol is None else packed(pickle.dumps(as_json(ODD), protocol))
    for size in (37, 41, 2**20):
        monkeypatch.setattr(private_tests, "MIB", size)
        assert cases_of(text, tmp_path) == ODD


@pytest.mark.parametrize("before", [b"", pickle.dumps(TEXT)[:-1] + pickle.POP])
def test_a_pickle_that_names_a_function_is_refused_and_never_run(score, tmp_path, before):
    pickled = before + pickle.dumps(MakesAFolder(str(tmp_path / "made")), 2)
    write_rows(tmp_path, [row("a", private_test_cases=packed(pickled))])
    assert "something other than one string" in score({"a": DOUBLES}, code=2).err
    assert not any(path.read_text() for path in tmp_path.glob("out/verdicts.jsonl"))
    assert not (tmp_path / "made").exists()
    pickle.loads(pickled)
    assert (tmp_path / "made").exists()


HUGE = b"\x80\x04" + pickle.BINUNICODE8 + (2**40).to_bytes(8, "little")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (packed(HUGE + b"[" * 1000), "more than the limit of 1,024 MB"),
        (packed(pickle.dumps(as_json([("1" * 2**22, "")]))), "longer than the limit of 1 MiB"),
        (packed(pickle.dumps(as_json([("", "")] * 10_001))), "more than 10,000 of them"),
        (packed(pickle.dumps(TEXT))[:-8], "cut short"),
        (packed(pickle.dumps(TEXT[:-1])), "the array lacks a comma or its ]"),
        (packed(pickle.dumps("")), "not a JSON list"),
        (packed(pickle.dumps('[{"input": 5}]')), "lacks the texts input and output"),
        ("not base64!", "are refused"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_private_tests_are_refused(tmp_path, monkeypatch, text, told):
    monkeypatch.setattr(private_tests, "MAX_CASE_BYTES", 2**20)
    with pytest.raises(InputError, match=f"the private tests of a in .*{told}"):
        cases_of(text, tmp_path)


def test_a_file_without_private_tests_gives_no_leaderboard_score(score, tmp_path):
    write_rows(tmp_path, [row("a", private_test_cases="")])
    assert "--tasks livecodebench-public" in score({"a": DOUBLES}, code=2).err


@pytest.mark.parametrize(
    "saved",
    [gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"), bytes.strip],
    ids=["gzip", "windows", "no-last-newline"],
)
def test_a_file_may_be_saved_otherwise(score, tmp_path, saved):
    path = write_rows(tmp_path, [row("a"), row("b")])
    path.write_bytes(saved(path.read_bytes()))
    assert score({"a": "print(2)", "b": DOUBLES}).statuses == {"a": "failed", "b": "passed"}


@pytest.mark.parametrize(
    ("damaged", "told"),
    [
        (lambda text: text[:-40], "line 2, is not a problem of LiveCodeBench"),
        (lambda text: text.replace(b"contest_date", b"date"), "it has no 'contest_date'"),
        (lambda text: text.replace(b'"b"', b'"a"'), "'a', is repeated"),
        (lambda text: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named(score, tmp_path, damaged, told):
    path = write_rows(tmp_path, [row("a"), row("b")])
    path.write_bytes(damaged(path.read_bytes()))
    assert told in score({"a": DOUBLES}, code=2).err


PEAK = """
import re, resource, sys
from overt.cli.main import main
code = main(sys.argv[1:])
# Its own ru_maxrss starts at the peak of the test's process, which started it.
own = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(code, own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif(not os.environ.get("OVERT_TEST_HEAVY"), reason="needs OVERT_TEST_HEAVY=1")
def test_a_file_of_4_gb_is_scored_in_under_1_gb(tmp_path):
    """Each of its 21 problems has 160 MB of tests, stored without compression."""
    case = ("5\n" + "123456789 " * 1_600_000, "10\n")
    text = b64encode(zlib.compress(pickle.dumps(as_json([case] * 10)), 0)).decode()
    ids = [f"p{number}" for number in range(21)]
    line = json.dumps(row("ID", private_test_cases="TESTS")) + "\n"
    path, samples = write_rows(tmp_path, []), tmp_path / "samples.json"
    samples.write_text(json.dumps([{"question_id": id, "code_list": [DOUBLES]} for id in ids]))
    try:
        with path.open("w") as file:
            for id in ids:
                before, after = line.replace("ID", id).split("TESTS")
                file.writelines([before, text, after])
        assert path.stat().st_size > 4 * 2**30
        command = [sys.executable, "-c", PEAK, "score", samples, "--tasks", "livecodebench@v1"]
        command += ["--data_dir", tmp_path, "--workers", "2", "--output", tmp_path / "out"]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    finally:
        path.unlink()
    code, own_kib, largest_child_kib = map(int, printed.splitlines()[-1].split())
    print(f"{own_kib // 1024} MB, and {largest_child_kib // 1024} MB in the largest child")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (code, summary["tasks"]["livecodebench"]["pass@1"]) == (0, 1)
    assert own_kib + largest_child_kib < 10**9 / 1024
