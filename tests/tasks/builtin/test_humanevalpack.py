import json
import re

import pytest

from overt.errors import ConfigError, InputError
from overt.records import Problem
from overt.sandbox.scorer import LocalScorer
from overt.settings.layers import Layer
from overt.tasks.builtin.humanevalpack.languages import PACK_LANGUAGES, first_function
from overt.tasks.prompts import prompt_for
from overt.tasks.registry import load_tasks
from tests.support.language_replies import as_reply
from tests.support.scoring_tasks import record_of
from tests.support.toolchains import judge, other_than

KEYS = [pack.key for pack in PACK_LANGUAGES]
TOY = Problem(
    "Toy/0",
    {
        "prompt": "/* Doc. */\nconst f = () => {\n",
        "declaration": "const f = () => {\n",
        "docstring": "x" * 60,
        "instruction": "Write f.\n",
        "canonical_solution": "  return 'a long enough line'\n}\n",
        "buggy_solution": "  return 2\n}\n",
        "test": "check(f)\n",
        "entry_point": "f",
    },
)


@pytest.fixture(scope="module")
def sandbox():
    with LocalScorer() as box:
        yield box


def load(name, **settings):
    return load_tasks([f"humaneval{name}"], [Layer("argument", "", settings)])[0]


@pytest.mark.parametrize(
    ("name", "prompt", "expected"),
    [
        ("synthesize", "instruct", "Write f.\n\n/* Doc. */\nconst f = () => {"),
        ("synthesize", "continue", "/* Doc. */\nconst f = () => {"),
        (
            "fixtests",
            "instruct",
            "const f = () => {\n  return 2\n}\n\ncheck(f)\n\nFix bugs in f.\n\nconst f = () => {",
        ),
        (
            "fixdocs",
            "octocoder",
            "Question: Fix bugs in f.\n/* Doc. */\nconst f = () => {\n  return 2\n}\n\n\nAnswer:\n"
            "/* Doc. */\nconst f = () => {",
        ),
        (
            "explaindescribe",
            "instruct",
            "const f = () => {\n  return 'a long enough line'\n}\n\nProvide a concise natural "
            "language description of the code using at most 60 characters.",
        ),
    ],
)
def test_the_rendered_prompt(name, prompt, expected):
    assert prompt_for(load(f"{name}-js", prompt=prompt), TOY, chat=False) == expected


@pytest.mark.parametrize(("name", "prompt"), [("fixtests", "continue"), ("fixdocs", "diff")])
def test_a_format_that_the_task_lacks_is_refused(name, prompt):
    with pytest.raises(ConfigError, match=f"no prompt format called {prompt}"):
        load(f"{name}-js", prompt=prompt)


def test_a_format_cannot_go_with_a_chat_template():
    with pytest.raises(ConfigError, match="--prompt octocoder and --chat"):
        prompt_for(load("synthesize-js", prompt="octocoder"), TOY, chat=True)


@pytest.mark.parametrize(
    ("language", "text", "kept"),
    [
        ("python", "\n    return 1\n\nx = f()\n", "\n    return 1\n"),
        ("cpp", "\n if (x) { y; }\n}\nint g() {}", "\n if (x) { y; }\n}"),
        ("rust", "\n if x { y } else { z", "\n if x { y }"),
        ("java", "\n a;\n }\n int g() {}\n}\nclass B {}", "\n a;\n }\n int g() {}\n}"),
        ("java", "\n a;\n }\n public static void main(String[] a) {", "\n a;\n }\n }"),
    ],
)
def test_a_continuation_ends_with_its_function(language, text, kept):
    assert first_function(text, language) == kept


def test_a_description_is_cut_to_the_docstring_and_loses_the_solutions_lines():
    describe = load("explaindescribe-js")
    text = "\n Does return 'a long enough line' always." + " Truly." * 20
    assert describe.code(TOY, text, "continuation") == "Does  always. Truly. Truly. Truly"
    assert describe.code(TOY, " It adds.<|im_end|>", "reply") == "It adds."
    assert describe.metric == "none"
    with pytest.raises(InputError, match="humanevalexplainsynthesize-js"):
        describe.reference(TOY)


@pytest.mark.usefixtures("data_dir")
class TestDescriptions:
    def rewrite(self, path, content):
        path.write_text(content)
        return load("explainsynthesize-js", load_data_path=str(path))

    def test_from_the_harness_each_is_a_problem(self, tmp_path):
        task = self.rewrite(tmp_path / "d.json", '[["one", "two"], ["three", "four"]]')
        ids = [problem.id for problem in task.problems()]
        assert ids == ["JavaScript/0:0", "JavaScript/0:1", "JavaScript/1:0", "JavaScript/1:1"]
        assert prompt_for(task, task.problems()[2], chat=False).startswith(
            "three\nWrite functional code in JavaScript according to the description.\n\n"
        )
        assert record_of(task).total_problems == 328

    def test_from_a_run_they_are_found_by_id_and_cleaned(self, tmp_path):
        row = {"task": "humanevalexplaindescribe-js", "problem_id": "JavaScript/7", "sample": 0}
        rows = [row | {"task": "other", "text": "no"}, row | {"text": "\n It filters. "}]
        (tmp_path / "completions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (problem,) = load("explainsynthesize-js", load_data_path=str(tmp_path)).problems()
        assert (problem.id, problem.data["description"]) == ("JavaScript/7", "It filters.")

    def test_other_descriptions_are_other_data(self, tmp_path):
        hashes = {self.rewrite(tmp_path / "d.json", f'[["{x}"]]').data_sha256() for x in "ab"}
        assert len(hashes) == 2

    @pytest.mark.parametrize(
        "content", ["", "[]", '["flat"]', "[[1]]", '{"a": 1}', '{"task": "other"}', "[["]
    )
    def test_a_wrong_file_is_named(self, tmp_path, content):
        with pytest.raises(InputError, match=r"d\.json"):
            self.rewrite(tmp_path / "d.json", content).problems()

    def test_without_them_there_is_no_prompt(self):
        task = load("explainsynthesize-js")
        with pytest.raises(ConfigError, match="humanevalexplaindescribe-js"):
            prompt_for(task, task.problems()[0], chat=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fixdocs", "fixtests"])
def test_a_broken_reference_is_named_only_where_it_fails(data_dir, sandbox, name):
    task = load(f"{name}-go")
    problems = [task.find(number) for number in (10, 27, 32, 38, 50)]
    outcomes = judge(sandbox, {p.id: task.program(p, task.reference(p)) for p in problems})
    assert set(other_than("passed", outcomes)) == set(task.broken_references)


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS)
def test_references_pass_and_buggy_solutions_fail(data_dir, sandbox, key):
    """These problems need helpers from the prompt, random tests, or a library."""
    task = load(f"fixdocs-{key}")
    problems = [task.problems()[number] for number in (22, 32, 162)]
    last = problems[-1]

    def answering(field):
        codes = {p.id: task.code(p, "\n" + p.data[field], "continuation") for p in problems}
        return {p.id: task.program(p, codes[p.id]) for p in problems}

    right = answering("canonical_solution")
    right["reply"] = task.program(last, task.code(last, as_reply(task.reference(last)), "reply"))
    assert other_than("passed", judge(sandbox, right)) == {}
    wrong = answering("buggy_solution")
    wrong["empty"] = task.program(last, task.code(last, "", "continuation"))
    outcomes = judge(sandbox, wrong, timeout=2.0)
    assert other_than("failed error timeout syntax", outcomes) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "number", "answer"),
    [
        ("go", 38, 'panic("drew " + s + "!")\n}'),
        ("js", 38, "throw 'drew ' + s + '!'\n}"),
        ("rust", 38, 'panic!("drew {}!", s)\n}'),
        ("rust", 50, 'panic!("drew {}!", s)\n}'),
    ],
)
def test_random_tests_draw_the_same_inputs_each_time(data_dir, sandbox, key, number, answer):
    task = load(f"fixdocs-{key}")
    problem = task.find(number)
    program = task.program(problem, task.code(problem, f"\n{answer}", "continuation"))
    outcomes = judge(sandbox, dict.fromkeys(range(3), program)).values()
    (drawn,) = {re.findall(r"drew (\w*)!", outcome.output)[0] for outcome in outcomes}
    assert drawn


@pytest.mark.slow
@pytest.mark.parametrize("key", ["go", "js", "rust"])
def test_the_references_pass_the_seeded_tests(data_dir, sandbox, key):
    task = load(f"synthesize-{key}")
    problems = [task.find(number) for number in (32, 38, 50, 53)]
    outcomes = judge(sandbox, {p.id: task.program(p, task.reference(p)) for p in problems})
    assert other_than("passed", outcomes) == {}
