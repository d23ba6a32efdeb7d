"""Problems from CSV, Parquet and memory, under `column_map` and `group_by`."""

import csv
import io
import json
import shutil

import pytest

import overt
from overt.runs.pipeline.plan import task_choices
from tests.support.scoring_tasks import load, record_of
from tests.support.scripted import write_model, write_task
from tests.support.swebench import as_parquet

ROWS = [
    {
        "task_id": "007",
        "prompt": "def double(x):\n",
        "test": ["assert double(4) == 8", 'assert double("é;") == "é;é;"'],
        "canonical_solution": "    return 2 * x\n",
        "topic": "maths",
    },
    {
        "task_id": "sum",
        "prompt": "Read two numbers, and print their sum.",
        "test": [{"input": "1 2\n", "output": "3\n"}],
        "canonical_solution": "print(sum(map(int, input().split())))",
        "topic": "",
    },
]
AS_TEXT = [row | {"test": json.dumps(row["test"])} for row in ROWS]
ADD = {"task_id": "a", "prompt": "def add(a, b):\n", "test": "assert add(1, 2) == 3"}


def as_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def loaded(tasks, **settings):
    return load(*task_choices(tasks), **settings)


def contents(tasks, **settings):
    task = loaded(tasks, group_by=["topic"], **settings)
    programs = [(p.id, task.prompt(p), task.program(p, task.reference(p))) for p in task.problems()]
    return programs, record_of(task).groups


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def in_excel(rows):
    header, rest = as_csv(rows, delimiter=";", lineterminator="\n").split("\n", 1)
    header = header.title().replace("_", " ")
    text = f"Our tests, 2026;;;;\n;;;;\n{header};\n\n{rest};;;;\n"
    return text.replace("\n", "\r\n").encode("utf-8-sig")


FILES = {
    "clean.csv": lambda: as_csv(AS_TEXT),
    "excel.CSV": lambda: in_excel(AS_TEXT),
    "python-lists.csv": lambda: as_csv(ROWS),
    "typed.csv": lambda: as_csv(AS_TEXT, delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "tabs.tsv": lambda: as_csv(AS_TEXT, delimiter="\t").encode("utf-16"),
    "arrow.parquet": lambda: as_parquet(AS_TEXT),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_gives_the_same_problems_as_json_lines(tmp_path, name):
    expected = contents(written(tmp_path / "a.jsonl", "\n".join(map(json.dumps, ROWS))))
    assert expected[1] == {"topic": {"maths": ("007",), "(none)": ("sum",)}}
    assert contents(written(tmp_path / name, FILES[name]())) == expected == contents(ROWS)
    assert load(str(tmp_path / name)).name == name.partition(".")[0]


@pytest.mark.slow
def test_a_dataset_and_a_frames_records_give_the_same_problems_as_a_list():
    import pandas
    from datasets import Dataset, DatasetDict

    rows = [
        AS_TEXT[0] | {"files": {"a.py": "A = 1"}, "entry_point": "double"},
        AS_TEXT[1] | {"files": {"data/b.txt": "b"}},
    ]
    dataset = Dataset.from_list(rows)
    assert contents(dataset) == contents(dataset.to_iterable_dataset()) == contents(rows)
    assert contents(pandas.DataFrame(rows).to_dict("records")) == contents(rows)
    for other in (pandas.DataFrame(rows), DatasetDict(test=dataset)):
        with pytest.raises(overt.InputError, match=f"cannot be of the type {type(other).__name__}"):
            overt.Judge(other)


def test_arrows_own_lists_and_mappings_are_read(tmp_path):
    import pyarrow
    from pyarrow import parquet

    cases = [[{"input": "1\n", "output": "2\n", "stdin": None}], [{"stdin": "3", "output": "4"}]]
    files = pyarrow.array([{"a.txt": "a"}, {}], pyarrow.map_(pyarrow.string(), pyarrow.string()))
    table = pyarrow.table({"id": [1, 2], "prompt": ["Add one."] * 2, "test": cases, "files": files})
    parquet.write_table(table, tmp_path / "a.parquet")
    task = load(str(tmp_path / "a.parquet"))
    assert [(p.id, task.table.row(p).cases, task.table.row(p).files) for p in task.problems()] == [
        ("1", {"inputs": ["1\n"], "outputs": ["2\n"]}, (("a.txt", "a"),)),
        ("2", {"inputs": ["3"], "outputs": ["4"]}, ()),
    ]


@pytest.mark.parametrize(
    ("test", "inputs"),
    [
        ({"input": ["1\n", "2\n"], "output": ["1\n", "2\n"]}, ["1\n", "2\n"]),
        ({"input": ["1", "2"], "output": ["3"]}, ["1\n2"]),
    ],
)
def test_a_list_under_input_holds_whole_cases_or_the_lines_of_one(test, inputs):
    task = loaded([{"prompt": "Echo.", "test": test}])
    assert task.table.row(task.problems()[0]).cases["inputs"] == inputs


def test_column_map_wins_over_the_usual_names_and_reaches_into_a_cell():
    rows = [
        {"key": row["task_id"], "id": 0, "question": row["prompt"], "tests": "assert False"}
        | {"info": json.dumps({"hidden": row["test"]}), "answer": row["canonical_solution"]}
        | {"topic": row["topic"]}
        for row in ROWS
    ]
    names = {"task_id": "key", "prompt": "question", "canonical_solution": "answer"}
    assert contents(rows, column_map=names | {"test": "info.hidden"}) == contents(ROWS)
    with pytest.raises(overt.InputError, match="index 0, index 1: test missing"):
        contents(rows, column_map=names | {"test": "info.public"})


def test_rows_without_ids_are_known_by_a_position_that_no_number_matches():
    task = loaded([{"prompt": ADD["prompt"], "test": ADD["test"]}] * 2)
    assert [problem.id for problem in task.problems()] == ["@0", "@1"]
    assert task.find(1) is None


def test_a_conversation_is_sent_only_if_it_is_one_message():
    user, system = {"role": "user", "content": "Write add."}, {"role": "system", "content": "Hi"}
    task = loaded([ADD | {"prompt": [user]}, ADD | {"task_id": "b", "prompt": [system, user]}])
    assert task.instruction(task.find("a")).startswith("Write add.\n")
    with pytest.raises(overt.InputError, match="--system_prompt"):
        task.instruction(task.find("b"))


@pytest.mark.parametrize(
    ("content", "settings", "told"),
    [
        ("question,unit_tests\na,b\n", {}, r"(?s)starts with 'question,unit_tests'.*column_map"),
        ("id,question,test\n1,a,b\n", {}, r'(?s)are id, question, test.*\{"prompt": "COLUMN"\}'),
        ("question,test\na,b\n", {"column_map": {"prompt": "questoin"}}, "did you mean question"),
        ("question,test\na,b\n", {"column_map": {"question": "prompt"}}, "no field of a problem"),
        ("prompt,test,Test\na,b,c\n", {}, "several columns called test"),
        ("prompt,test\nAdd.,assert add(1, 2)\n", {}, "row 2 on line 2: it has more cells"),
        ('prompt,test\n"a\nb",assert a\nb,"assert b\n', {}, "line 4: not valid CSV"),
        ('prompt,test\na,"[""assert a"", ""ass"\n', {}, "test starts as JSON, but is not valid"),
        ("prompt,test\né,assert a\n".encode("cp1252"), {}, "save it as UTF-8"),
        ("prompt,test\n", {}, "holds no problems"),
        ("prompt,test,topic\na,assert a,b\n", {"group_by": ["topik"]}, "did you mean topic"),
    ],
)
def test_a_wrong_table_or_setting_is_named(tmp_path, content, settings, told):
    with pytest.raises(overt.InputError, match=told):
        record_of(load(str(written(tmp_path / "a.csv", content)), **settings))


def test_all_bad_rows_are_named_at_once(tmp_path):
    changes = [
        {},
        {"prompt": ""},
        {"test": "assert ("},
        {"task_id": 0},
        {"files": {"../up.py": ""}},
        {"files": {"solution.py": ""}},
        {"files": {"a": "", "a/b": ""}},
        {"files": {"a.py": ""}, "test": None},
        {"prompt": " "},
        {"files": {"__init__.py": ""}},
        {"files": {"test_a.py": "def test_it(a):\n    assert add(a, 0) == a"}},
    ]
    lines = [json.dumps(ADD | {"task_id": n} | change) for n, change in enumerate(changes)]
    lines.insert(1, '{"task_id": "cut", "prompt": ')
    with pytest.raises(overt.InputError) as raised:
        load(str(written(tmp_path / "a.jsonl", "\n".join(lines)))).problems()
    broken, *others = raised.value.message.split("\n  ")[1:]
    assert broken.startswith("item 2 on line 2: not valid JSON")
    assert others == [
        "item 3 on line 3, item 10 on line 10: prompt missing or empty",
        "item 4 on line 4: test is not valid Python",
        "item 5 on line 5: the task_id 0 is already that of item 1 on line 1",
        "item 6 on line 6: the file '../up.py' would leave the program's folder",
        "item 7 on line 7: the file 'solution.py' would replace the answer",
        "item 8 on line 8: the file 'a' is a folder",
        "item 9 on line 9: test missing or empty",
        "item 11 on line 11: the file '__init__.py' would make the program's folder a package",
        "item 12 on line 12: test_a.py uses add without importing it",
    ]


def test_a_list_puts_a_problem_in_several_groups_and_a_built_in_task_has_fields_too():
    rows = [ADD | {"tags": '["dp", "graphs"]'}, ADD | {"task_id": "b", "tags": ["dp"]}]
    groups = record_of(loaded(rows, group_by="tags")).groups
    assert groups == {"tags": {"dp": ("a", "b"), "graphs": ("a",)}}
    starter = load("starter", group_by="entry_point")
    first = starter.problems()[0]
    assert record_of(starter).groups["entry_point"][first.data["entry_point"]] == (first.id,)


@pytest.mark.slow
def test_a_run_of_a_spreadsheet_keeps_its_columns_and_its_data(overt_cli, scripted, tmp_path):
    rows = [
        {"name": f"add/{n}", "question": "def add(a):\n", "test": f"assert add(2) == {2 + n}"}
        | {"kind": "odd" if n % 2 else "even"}
        for n in range(3)
    ]
    task, run = written(tmp_path / "lab.csv", in_excel(rows)), tmp_path / "run"
    model = write_model(tmp_path / "model")
    command = ["run", "--model", model, "--tasks", task, "--output", run, "--column_map"]
    assert overt_cli(*command, '{"prompt": "question"}').code == 0
    scored = overt_cli("score", run, "--group_by", "kind")
    assert "by kind" in scored.out
    again = overt.evaluate(like=run, output=tmp_path / "again")
    for summary in (overt.Run(run).summary, again.summary):
        groups = summary["tasks"]["lab"]["by_kind"]
        assert {kind: group["pass@1"] for kind, group in groups.items()} == {"even": 1, "odd": 0}
    assert "column_map was" in overt_cli(*command, '{"prompt": "name"}').err
    written(task, in_excel(rows[:2]))
    assert "was not the same" in overt_cli(*command, '{"prompt": "question"}').err
    assert "has changed since" in overt_cli("score", run).err


@pytest.mark.slow
def test_a_run_of_rows_in_memory_needs_the_same_rows_again(scripted, tmp_path):
    rows = list(map(json.loads, write_task(tmp_path / "a.jsonl", 2).read_text().splitlines()))
    model, run = write_model(tmp_path / "model"), tmp_path / "run"
    assert overt.evaluate(model, rows, output=run).summary["tasks"]["rows"]["pass@1"] == 0.5
    assert overt.score(run, rows, timeout=9).summary["tasks"]["rows"]["pass@1"] == 0.5
    with pytest.raises(overt.InputError, match="pass the same rows as tasks"):
        overt.score(run)
    with pytest.raises(overt.InputError, match="was not the same"):
        overt.evaluate(model, [rows[0], rows[1] | {"test": "assert add"}], output=run)
    with pytest.raises(overt.InputError, match="two different tasks are called rows"):
        overt.evaluate(model, [rows, rows[:1]], output=run)


@pytest.mark.slow
def test_a_shared_run_asks_for_its_task_file_and_takes_a_copy(overt_cli, scripted, tmp_path):
    task, run = write_task(tmp_path / "private.jsonl", 2), tmp_path / "run"
    overt.evaluate(write_model(tmp_path / "model"), task, output=run)
    (tmp_path / "here").mkdir()
    copy = task.rename(tmp_path / "here/private.jsonl")
    renamed = shutil.copy(copy, tmp_path / "download (1).jsonl")
    changed = write_task(tmp_path / "here/other.jsonl", 3)
    commands = [
        (["run", "--like", run, "--output", tmp_path / "again"], copy),
        (["score", run, "--output", tmp_path / "copy"], renamed),
        (["score", run], copy),
    ]
    refused = overt_cli(*commands[1][0], "--tasks", changed)
    assert "PATH is an unchanged copy of private.jsonl" in refused.err
    for command, path in commands:
        refused = overt_cli(*command)
        assert (refused.code, "pass --tasks" in refused.err) == (2, True)
        assert "private" in overt_cli(*command, "--tasks", path).out
    assert overt_cli("score", run).code == 0


@pytest.mark.slow
def test_a_shared_run_is_exported_with_a_copy_of_its_task_file(overt_cli, scripted, tmp_path):
    task, run = write_task(tmp_path / "private.jsonl", 2), tmp_path / "run"
    overt.evaluate(write_model(tmp_path / "model"), task, output=run)
    command = ["export", run, "--format", "evalplus"]
    at_home = overt_cli(*command).out
    copy = task.rename(tmp_path / "download (1).jsonl")
    assert "pass --tasks PATH" in overt_cli(*command).err
    assert overt_cli(*command, "--tasks", copy).out == at_home != ""
    (tmp_path / "here").mkdir()
    changed = write_task(tmp_path / "here/private.jsonl", 3)
    assert "has changed since" in overt_cli(*command, "--tasks", changed).err
