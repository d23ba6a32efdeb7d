import pickle
import subprocess
import sys

import pytest

from overt.errors import ConfigError, InputError
from overt.records import Problem, Program
from overt.settings.layers import Layer
from overt.tasks.configuring import task_layer
from overt.tasks.data import DataFile
from overt.tasks.prompts import prompt_for
from overt.tasks.registry import builtin_tasks, load_tasks, task_names
from overt.tasks.task import Task
from tests.support.scoring_tasks import load, record_of


class Tiny(Task):
    name = "tiny"

    def __init__(self, *ids):
        self.ids = ids

    def problems(self):
        return [Problem(id, {"seen": {id, "b"}}) for id in self.ids]

    def prompt(self, problem):
        return "x = "

    def program(self, problem, code):
        return Program(code, "assert x == 1")


def names(*specs):
    return [task.name for task in load_tasks(specs, [])]


def test_lists_and_patterns_give_each_task_once_in_order():
    assert names("mbpp, cruxeval-*,", "mbpp") == ["mbpp", "cruxeval-input", "cruxeval-output"]


def test_every_task_has_a_name_of_its_own_a_licence_and_a_credit():
    tasks = list(builtin_tasks())
    assert len({task.name for task in tasks}) == len(tasks)
    assert [t.name for t in tasks if not (t.licence and t.credit and t.description)] == []


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ("humanevl", "did you mean humaneval"),
        ("HumanEval", "did you mean humaneval"),
        ("zzz*", "no task called zzz"),
        ("", "no task was given"),
        ("mbpp@v2", "has only one"),
        ("apps-interview@dev", "choose one of test, train"),
        ("apps-interview@test,apps-interview@train", "two different tasks"),
        ("no/such.jsonl", "does not exist"),
        (7, "not a task"),
        (Tiny, "an instance"),
    ],
)
def test_a_bad_spec_is_explained(spec, told):
    with pytest.raises(InputError, match=told):
        names(spec)


def test_a_version_is_chosen_for_one_load_only():
    assert [t.data_version for t in load_tasks(["apps-*@train"], [])] == ["train"] * 3
    assert load("apps-interview").data_version == "test"


def test_a_name_wins_over_a_folder_of_that_name(tmp_path, monkeypatch):
    (tmp_path / "mbpp").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load("mbpp").credit.startswith("Austin")


def test_loading_reads_no_data(monkeypatch):
    monkeypatch.delattr(DataFile, "locate")
    tasks = load_tasks(["humaneval,mbpp*,pal-*,apps-*,*infilling*,multiple-js"], [])
    assert all(task_layer(task, chat=False).values["max_new_tokens"] for task in tasks)


def test_a_lookup_imports_neither_later_families_nor_an_http_client():
    script = (
        "import sys; from overt.tasks.registry import load_tasks; load_tasks(['humaneval'], []);"
        "print({'overt.tasks.builtin.multipl_e.task', 'httpx2', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_setting_that_no_task_honours_is_refused():
    with pytest.raises(ConfigError, match="prompt has no effect on humaneval"):
        load("humaneval", prompt="edit")


def test_a_setting_reaches_only_the_tasks_that_honour_it():
    tasks = load_tasks(
        ["humaneval,quixbugs"], [Layer("argument", "", {"prompt": "edit", "seed": 1})]
    )
    assert [task.settings.prompt for task in tasks] == [None, "edit"]


def test_a_prompt_format_has_a_traced_default_and_a_closed_list():
    entry = load("quixbugs").settings.explain()["prompt"]
    assert (entry.value, entry.source) == ("prompt", "task")
    with pytest.raises(ConfigError, match="one of prompt, edit, prompt_codex"):
        load("quixbugs", prompt="edti")


def test_tokens_come_in_threes():
    assert load("instruct-humaneval", instruction_tokens="a,,c").stop_strings[-2:] == ("a", "c")
    with pytest.raises(ConfigError, match="must be three texts"):
        load("instruct-humaneval", instruction_tokens=["a", "b"])


def test_a_task_object_is_copied_and_can_be_pickled():
    mine = Tiny("a")
    loaded = pickle.loads(pickle.dumps(load(mine, strip_prompt=True)))
    [problem] = mine.problems()
    assert (prompt_for(mine, problem, False), prompt_for(loaded, problem, False)) == ("x = ", "x =")


def test_the_hash_of_a_class_follows_its_problems():
    hashes = [record_of(Tiny(*ids)).data_sha256 for ids in ("ab", "ab", "ac")]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("ids", [("a", "a"), (1, 2)])
def test_ids_must_be_distinct_texts(ids):
    with pytest.raises(InputError, match="repeated or not text"):
        record_of(Tiny(*ids))


@pytest.mark.parametrize(
    ("ids", "given", "found"),
    [
        (["2", "12"], "Tiny/2", "2"),
        (["2", "12"], 12, "12"),
        (["2", "12"], "HumanEval/2", None),
        (["Mbpp/2"], "mbpp/2", "Mbpp/2"),
        (["Mbpp/2"], " 002 ", "Mbpp/2"),
        (["Mbpp/2"], "HumanEval/2", None),
        (["Mbpp/2"], "-2", None),
        (["HumanEval_2_truncate"], "HumanEval/2", "HumanEval_2_truncate"),
        (["HumanEval_2_truncate"], "HumanEval_2_other", None),
        (["a/1", "b/1"], "1", None),
        (["a/1", "A/1"], "A/1", "A/1"),
        (["bitcount"], "BitCount", "bitcount"),
    ],
)
def test_an_id_is_found_as_other_tools_spell_it(ids, given, found):
    problem = Tiny(*ids).find(given)
    assert (problem and problem.id) == found


PLUGIN = """
import overt

class Doubling(overt.Task):
    def problems(self):
        return [overt.Problem("two", {"n": 2})]

    def prompt(self, problem):
        return "x = "

    def program(self, problem, code):
        return overt.Program(code, f"assert x == 2 * {problem.data['n']}")
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "doubling_plugin.py").write_text(PLUGIN)
    info = tmp_path / "doubling-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: doubling\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[overt.tasks]\ndoubling = doubling_plugin:Doubling\nbroken = doubling_plugin:Missing\n"
        "odd = doubling_plugin:overt\nmbpp = doubling_plugin:Doubling\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plugin_is_found_through_its_entry_point(plugins, tmp_path, overt_cli):
    assert "doubling" in task_names()
    samples = tmp_path / "samples.jsonl"
    samples.write_text('{"task_id": "two", "completion": ["4", "5"]}')
    result = overt_cli("score", samples, "--tasks", "doubl*", "--output", tmp_path / "run")
    assert result.code == 0, result.err
    assert '"pass@1": 0.5' in (tmp_path / "run/summary.json").read_text()


def test_a_task_without_references_says_so(plugins):
    task = load("doubling")
    with pytest.raises(InputError, match="no solution of its own"):
        task.reference(task.find("two"))


def test_a_bad_plugin_is_an_error_only_when_chosen(plugins, overt_cli):
    with pytest.raises(InputError, match="cannot be loaded: AttributeError"):
        load("broken")
    with pytest.raises(InputError, match="is not a task"):
        load("odd")
    listing = overt_cli("tasks")
    assert (listing.code, "doubling" in listing.out) == (0, True)
    assert "cannot be loaded" in listing.err
    assert "a task called mbpp, but Overt's own is used" in listing.err
