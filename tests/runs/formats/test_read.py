import gzip
import json
import tracemalloc
from dataclasses import replace

import pytest

from overt.errors import InputError
from overt.records import Completion
from overt.runs.formats.read import read_samples
from overt.tasks.registry import load_tasks
from tests.support.scripted import write_task

ROWS = [
    {"task_id": "add/2", "completion": "    return 'caf\u00e9\u2028'\n"},
    {"task_id": "add/0", "solution": "def add(a):\r\n    return a\r\n"},
    {"task_id": "add/2", "completion": ""},
]
SAMPLES = [
    Completion("add", "add/2", 0, ROWS[0]["completion"], form="completion"),
    Completion("add", "add/0", 0, ROWS[1]["solution"], form="solution"),
    Completion("add", "add/2", 1, "", form="completion"),
]


def lines(rows, end="\n", **options):
    return "".join(json.dumps(row, **options) + end for row in rows)


def own_task(path, ids):
    rows = map(json.loads, write_task(path, len(ids)).read_text().splitlines())
    path.write_text(lines(row | {"task_id": id} for row, id in zip(rows, ids, strict=True)))
    return load_tasks([str(path)], [])[0]


@pytest.fixture
def task(tmp_path):
    return own_task(tmp_path / "add.jsonl", [f"add/{i}" for i in range(4)])


@pytest.fixture
def read(tmp_path, task):
    def read(content, chat=False, tasks=(task,), **options):
        path = tmp_path / "samples"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_samples(path, tasks, chat, **options))

    return read


FILES = {
    "lines": lines(ROWS),
    "no last line end": lines(ROWS).rstrip(),
    "blank lines": "\n \n" + lines(ROWS, "\n\t\n"),
    "windows": lines(ROWS, "\r\n", ensure_ascii=False).encode("utf-16"),
    "mark": lines(ROWS, ensure_ascii=False).encode("utf-8-sig"),
    "gzip": gzip.compress(lines(ROWS).encode(), mtime=0),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": lines(ROWS, indent=2),
    "extra fields": lines({"id": 9, "result": "passed", "text": "x", **row} for row in ROWS),
    "a table's nulls": lines({"solution": None, "completion": None, **row} for row in ROWS),
    "other ids": lines(r | {"task_id": i} for r, i in zip(ROWS, ["ADD/2", 0, 2.0], strict=True)),
}


@pytest.mark.parametrize("way", FILES)
def test_every_way_of_saving_gives_the_same_samples(read, way):
    assert read(FILES[way]) == SAMPLES


def test_a_solution_wins_over_a_completion_as_in_evalplus(read):
    assert read(lines([ROWS[1] | {"completion": "raw"}])) == [SAMPLES[1]]


def test_evalplus_results_and_overts_own_rows(read):
    results = {"date": "", "hash": "0", "eval": {"add/2": ROWS[::2], "add/0": ROWS[1:2]}}
    assert read(json.dumps(results)) == [SAMPLES[0], SAMPLES[2], SAMPLES[1]]
    assert read(lines(vars(sample) for sample in SAMPLES)) == SAMPLES


def test_chat_reads_replies(read):
    assert read(lines(ROWS), chat=True) == [replace(sample, form="reply") for sample in SAMPLES]
    row = lines([{"task_id": "add/1", "responses": ["a", "b"], "source_codes": ["c", "d"]}])
    assert [(s.sample, s.text) for s in read(row, chat=True)] == [(0, "a"), (1, "b")]
    with pytest.raises(InputError, match="pass --chat to score the replies in responses"):
        read(row)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"task_id": "add/0", "completion": "x', "not valid JSON"),
        ('{"task_id": "add/0", "completion": null}', "completion is null"),
        ('{"task_id": "add/0", "completion": 5}', "not text"),
        ('{"task_id": "add/0", "code": "x"}', r"no completion .*\(task_id, code\)"),
        ('{"task_id": true, "completion": "x"}', "no id"),
        ('{"completion": "x"}', "no task_id"),
        ('"text"', "not a JSON object"),
    ],
)
def test_a_broken_line_is_reported_with_its_number(read, line, message):
    with pytest.raises(InputError, match=f"samples, line 5: .*{message}"):
        read(f"{lines(ROWS)}\n{line}\n{lines(ROWS)}")


@pytest.mark.parametrize("content", ["", "\n", "[]", "[[], []]"])
def test_a_file_without_samples_is_refused(read, content):
    with pytest.raises(InputError, match="holds no samples"):
        read(content)


def test_unknown_ids_are_named_together(read):
    strange = [{"task_id": id, "completion": ""} for id in ("add/9", "Mbpp/2", "add/9")]
    with pytest.raises(InputError, match=r'2 ids .* "add/9" \(line 4\), "Mbpp/2" \(line 5\)\n'):
        read(lines(ROWS + strange))


def test_a_row_goes_to_every_task_with_its_problem_but_a_number_is_not_guessed(read, tmp_path):
    bare = own_task(tmp_path / "mbpp.jsonl", ["1", "2"])
    plus = own_task(tmp_path / "plus.jsonl", ["Mbpp/1", "Mbpp/2", "Mbpp/3"])
    other = own_task(tmp_path / "other.jsonl", ["Other/2", "Other/3"])

    def owners(id):
        samples = read(lines([{"task_id": id, "solution": ""}]), tasks=[bare, plus, other])
        return [(sample.task, sample.problem_id) for sample in samples]

    assert owners("Mbpp/2") == owners(2) == [("mbpp", "2"), ("plus", "Mbpp/2")]
    assert owners("other/2") == [("other", "Other/2")]
    with pytest.raises(InputError, match="the id 3 could be a problem of plus or other"):
        owners(3)


def generations(task, numbers):
    return [[task.prompt(task.problems()[n]).strip() + "\n    return 0"] * 2 for n in numbers]


@pytest.mark.parametrize(
    ("numbers", "moved"),
    [([0, 1, 2, 3], False), ([0, 1], False), ([2, 3], True), ([0, 3, 1], True)],
)
def test_bigcodes_lists_go_to_the_problems_whose_prompts_they_hold(read, task, numbers, moved):
    lists, warnings = generations(task, numbers), []
    assert read(json.dumps(lists), warn=warnings.append) == [
        Completion("add", f"add/{number}", sample, text, form="solution")
        for number, texts in zip(numbers, lists, strict=True)
        for sample, text in enumerate(texts)
    ]
    assert len(warnings) == moved


def test_lists_without_prompts_go_by_position(read, caplog):
    assert [s.problem_id for s in read('[["a"], ["b"]]', first=2)] == ["add/2", "add/3"]
    assert not caplog.messages
    assert [s.problem_id for s in read('[["a"], [], ["b"]]')] == ["add/0", "add/2"]
    assert "taken as its first problems" in caplog.text
    with pytest.raises(InputError, match="more lists than add has problems"):
        read(json.dumps([["a"]] * 5))
    with pytest.raises(InputError, match="line 2: item 2 is not a list of texts"):
        read('[["a"],\n[null]]')


@pytest.mark.parametrize("write", [lines, json.dumps])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, task, write):
    path = tmp_path / "large"
    path.write_text(write([{"task_id": "add/0", "completion": "x" * 5000}] * 1000))
    tracemalloc.start()
    count = sum(1 for _ in read_samples(path, [task], False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < path.stat().st_size / 5


@pytest.mark.parametrize(
    ("pattern", "spec", "count"),
    [
        ("starcoder2*/humaneval.jsonl", "humaneval", 164),
        ("starcoder2*/humaneval_eval_results.json", "humaneval", 164),
        ("bigcode*/humaneval/generations_humaneval.json", "humaneval", 164),
        ("bigcode*/mbpp/generations_mbpp.json", "mbpp", 500),
    ],
)
def test_published_files(data_dir, caplog, pattern, spec, count):
    (path,) = (data_dir / "generations").glob(pattern)
    ids = [sample.problem_id for sample in read_samples(path, load_tasks([spec], []), False)]
    assert (len(ids), len(set(ids)), caplog.messages) == (count, count, [])
