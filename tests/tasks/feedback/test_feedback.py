"""What a failed try is told, through the command line."""

import json

import pytest

import overt
from overt.records import Problem
from overt.tasks.builtin.livecodebench.repair import repair_messages
from overt.tasks.shown_tests import NO_TESTS, examples_program, shown_cases
from tests.support import livecodebench
from tests.support.scripted import write_model
from tests.support.toolchains import needs
from tests.support.turns import TurningBackend, fenced

SECRETS = ("70707", "81818", "hush")


@pytest.fixture
def told(overt_cli, tmp_path, monkeypatch):
    """Runs two turns with `replies` by problem, and returns each problem's stored first try."""
    model = TurningBackend()
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: model)

    def told(task, replies, *flags):
        model.reply = lambda problem, turn, draw: replies[problem]
        told.result = overt_cli(
            *("run", "--model", write_model(tmp_path / "model"), "--tasks", task, "--turns", 2),
            *("--chat", "--chat_template", "{{ messages }}", "--output", tmp_path / "out", *flags),
        )
        assert told.result.code == 0, told.result.err
        return {
            first.id.problem_id: vars(first.verdict) | {"feedback": feedback_in(second)}
            for first, second in overt.Run(tmp_path / "out")._histories()
        }

    told.model = model
    return told


def feedback_in(step):
    """Self-repair's prompt holds it between the code and the format."""
    text = step.messages[-1].content
    return (
        text[text.find("The above code") :].partition("\n### Format")[0]
        if step.messages[1:]
        else text
    )


def own_task(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def on_hidden(statement):
    return f"def f(x):\n    if x == 1:\n        return 2\n    {statement}"


FUNCTIONS = {
    "wrong": (on_hidden("return 0"), "gave a wrong result on a hidden test."),
    "prints": (on_hidden("print(x)"), "gave a wrong result on a hidden test."),
    "message": (on_hidden("raise ValueError(x)"), "raise ValueError(x)\nValueError\n"),
    "key": (on_hidden("return {}[x[0]]"), "KeyError\n"),
    "literal": (on_hidden("return int(x[0])"), "ValueError: invalid literal for int()\n"),
    "index": (on_hidden("return x[9]"), "return x[9]\nIndexError: list index out of range"),
    "name": (on_hidden("return eval(x[0])"), "NameError\n"),
    "undefined": (on_hidden("return gcd(x)"), "NameError: name 'gcd' is not defined"),
    "class": (on_hidden("raise type(x[0], (Exception,), {})"), "raised an error on a hidden test"),
    "forged": (on_hidden("raise OSError(f'\\nline 1, in f: {x}\\nTypeError: {x}')"), "an error"),
    "syntax-at-run": (on_hidden("eval(f'{x} +')"), "SyntaxError\n"),
    "exit": (on_hidden("raise SystemExit(str(x))"), "exited early on a hidden test"),
    "loop": (on_hidden("while True: pass"), "took too long on a hidden test"),
    "syntax": ("def f(x):\n    return x +", "does not compile:\n\n```\nline 2: return x +"),
    "shown": ("def f(x):\n    print('saw', x, object())\n    return 5", "on an example from"),
}


@pytest.mark.parametrize("isolation", ["shared", pytest.param("separate", marks=pytest.mark.slow)])
def test_no_hidden_test_shows_by_default(told, tmp_path, isolation):
    row = {
        "prompt": 'def f(x):\n    """f(1) => 2"""\n',
        "entry_point": "f",
        "test": "assert f(['hush', 70707]) == 81818\nassert f(1) == 2",
    }
    task = own_task(tmp_path / "own.jsonl", [row | {"task_id": id} for id in FUNCTIONS])
    replies = {id: fenced(code) for id, (code, _) in FUNCTIONS.items()}
    tries = told(task, replies, "--isolation", isolation, "--timeout", 0.3)
    assert not [secret for secret in SECRETS if secret in str(told.model.requests)]
    assert all(secret in tries["prints"]["output"] for secret in SECRETS)
    missing = {
        id: tries[id]["feedback"]
        for id, (_, e) in FUNCTIONS.items()
        if e not in tries[id]["feedback"]
    }
    assert missing == {}
    assert "saw 1 <object object>\nassert f(1) == 2" in tries["shown"]["feedback"]
    assert ("5 is not equal to 2" in tries["shown"]["feedback"]) == (isolation == "shared")


def test_scripts_show_only_the_cases_of_their_prompt(told, tmp_path):
    cases = [{"input": "70707", "output": "81818"}, {"input": "4", "output": "8"}]
    row = {"prompt": "Double it.\n\nInput:\n4\nOutput:\n8\n", "test": cases}
    replies = {
        "shown": "print(input())",
        "hidden": "n = input()\nprint(8 if n == '4' else {}[n])",
        "no-example": "print(input()",
    }
    rows = [row | {"task_id": id} for id in replies]
    rows[-1]["prompt"] = "Double a number, such as 70707."
    tries = told(own_task(tmp_path / "own.jsonl", rows), {k: fenced(v) for k, v in replies.items()})
    assert "input: '4'\nexpected: '8'\noutput: '4\\n'" in tries["shown"]["feedback"]
    assert "else {}[n])\nKeyError\n" in tries["hidden"]["feedback"]
    assert "'(' was never closed" in tries["no-example"]["feedback"]
    assert not [t for t in tries.values() if "70707" in t["feedback"] or "81818" in t["feedback"]]


def test_full_feedback_shows_the_hidden_test_and_says_so(told, tmp_path):
    row = {"task_id": "f", "prompt": "def f(x):\n", "test": "assert f(70707) == 81818"}
    reply = fenced("def f(x):\n    return x")
    tries = told(own_task(tmp_path / "own.jsonl", [row]), {"f": reply}, "--feedback", "full")
    assert "assert f(70707) == 81818" in tries["f"]["feedback"]
    assert "may be a hidden (private) one" in " ".join(told.result.out.split())


@pytest.mark.parametrize(
    ("prompt", "tests"),
    [
        (">>> f([1, 2], k=True)\n'a'", "assert f([1, 2], k=True) == 'a'"),
        ("For example, f('a)') ➞ None.", "assert f('a)') == None"),
        ("f(2) # returns [3]\n* `f(3) should return 4`", "assert f(2) == [3]\nassert f(3) == 4"),
        ("assert math.isclose(f(1), 2.5)", "import math\nassert math.isclose(f(1), 2.5)"),
        ("f(n) = f(n - 1)\nf(1) => 0.33\nf(1) is odd\nassert g(1) == 2\nassert f(", NO_TESTS),
        ('def f():\n    """Calls f()\n    """', NO_TESTS),
    ],
)
def test_examples_are_read_from_the_prompt(prompt, tests):
    assert examples_program("", prompt, "f", "assert f(9) == 9").tests == tests


def test_a_case_is_shown_only_if_the_prompt_labels_all_of_it():
    cases = {
        "inputs": ["-5\n", "5\n", "1 2\n3\n", "1 2\n"],
        "outputs": ["5\n", "5\n", "6\n", "6\n"],
    }
    prompt = "Input: -5\nOutput: 5\n-----Sample Input 2-----\n1 2\n3\n\nSample Output 2\n6\n\nNote"
    assert shown_cases(cases, prompt) == {"inputs": ["-5\n", "1 2\n3\n"], "outputs": ["5\n", "6\n"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "problem", "expected"),
    [
        ("humaneval", "HumanEval/13", "assert greatest_common_divisor(3, 5) == 1"),
        ("humanevalplus", "HumanEval/13", "assert greatest_common_divisor(3, 5) == 1"),
        ("mbpp", "17", "assert square_perimeter(10)==40"),
        # The reference fails this prompt's examples.
        ("humaneval", "HumanEval/116", "gave a wrong result on a hidden test."),
    ],
)
def test_benchmarks_show_the_examples_of_their_prompts(told, data_dir, task, problem, expected):
    names = ("greatest_common_divisor", "square_perimeter", "sort_array")
    reply = fenced("\n".join(f"def {name}(*given):\n    return 0" for name in names))
    tries = told(task, dict.fromkeys([13, 17, 116], reply), "--problems", problem)
    assert expected in tries[problem]["feedback"]


OTHER_LANGUAGES = {
    "cpp": ("long string_length(std::string string) {\n    return size(string) + oops;\n}", "oops"),
    "go": ("func strlen(myString string) int {\n    return oops\n}", "undefined: oops"),
    "rs": ("fn strlen(string: String) -> isize {\n    oops\n}", "cannot find value `oops`"),
    "js": ("function strlen(string){\n    return string.length +;\n}", "Unexpected token ';'"),
    "lua": ("local function strlen(string)\n    return #string +\nend", "unexpected symbol"),
}


@pytest.mark.slow
@pytest.mark.parametrize("key", OTHER_LANGUAGES)
def test_other_languages_show_errors_in_the_answers_own_lines(told, data_dir, key):
    needs({"rs": "rust", "js": "javascript"}.get(key, key))
    problem, (code, expected) = "HumanEval_23_strlen", OTHER_LANGUAGES[key]
    tries = told(f"multiple-{key}", {problem: f"```{key}\n{code}\n```"}, "--problems", problem)
    assert "Your code does not compile:" in tries[problem]["feedback"]
    assert expected in tries[problem]["feedback"]
    assert "asdasnakj" not in tries[problem]["feedback"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "code"),
    [
        ("rs", "fn strlen(string: i32) -> isize {\n    0\n}"),
        ("js", "function strlen(s){\n    return s.length > 5 ? JSON.parse(s) : s.length;\n}"),
    ],
)
def test_other_languages_hide_errors_that_quote_a_test(told, data_dir, key, code):
    problem = "HumanEval_23_strlen"
    tries = told(f"multiple-{key}", {problem: f"```{key}\n{code}\n```"}, "--problems", problem)
    assert "asdasnakj" in tries[problem]["output"]
    assert "asdasnakj" not in tries[problem]["feedback"]


@pytest.fixture
def contest(tmp_path):
    replies = {
        "public": "print(0)",
        "private": "print(2 if input() == '1' else 0)",
        "error": "print(2 // (input() == '1'))",
        "syntax": "print(",
    }
    rows = [livecodebench.row(id, private=[("70707\n", "81818\n")]) for id in replies]
    livecodebench.write_rows(tmp_path / "data", rows)
    fenced_replies = {id: fenced(code) for id, code in replies.items()}
    return "livecodebench@v1", fenced_replies, "--data_dir", tmp_path / "data"


def test_livecodebench_shows_only_public_tests_by_default(told, contest):
    tries = told(*contest)
    assert "input: '1\\n'\nexpected: '2\\n'\noutput: '0\\n'" in tries["public"]["feedback"]
    assert "gave a wrong result on a hidden test" in tries["private"]["feedback"]
    assert "ZeroDivisionError: integer division or modulo by zero" in tries["error"]["feedback"]
    assert not [secret for secret in SECRETS if secret in str(told.model.requests)]


def test_the_repair_protocol_starts_anew_with_a_private_test_and_says_so(told, contest):
    tries = told(*contest, "--protocol", "livecodebench-repair", "--n_samples", 1)
    assert {id: each["feedback"].partition(" and got ")[2] for id, each in tries.items()} == {
        "public": "a wrong answer.\nInput: 1\n\nGenerated Output: 0\n\nExpected: 2\n",
        "private": "a wrong answer.\nInput: 70707\n\nGenerated Output: 0\n\nExpected: 81818\n",
        "error": "a runtime error.\nInput: 70707\n\nExpected: 81818\n\n"
        "ZeroDivisionError('integer division or modulo by zero')",
        "syntax": "the following compilation error.\nSyntaxError(\"'(' was never closed\")",
    }
    [repair] = [r.prompt for r in told.model.requests if (r.problem_id, r.turn) == ("public", 2)]
    problem = Problem("public", {"question_content": "Solve public."})
    assert repair == repair_messages(problem, "print(0)", tries["public"]["feedback"])
    assert "may be a hidden (private) one" in " ".join(told.result.out.split())
