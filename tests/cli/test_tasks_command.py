import json

from overt.tasks.registry import task_names


def test_the_list_gives_each_task_a_version_a_licence_and_a_credit(overt_cli):
    table = overt_cli("tasks").out.partition("\n\n")[0]
    rows = {line.split()[0]: line for line in table.splitlines()[1:]}
    assert list(rows) == task_names()
    assert " ".join(rows["mbpp"].split()) == "mbpp 1 CC BY 4.0 Austin et al. 2021, Google Research"


def test_a_pattern_lists_some_with_their_data(overt_cli):
    listed = json.loads(overt_cli("tasks", "cruxeval-*", "--json").out)
    assert [task["file"] for task in listed] == ["cruxeval/cruxeval.jsonl"] * 2


def test_one_task_is_shown_with_its_prompt(overt_cli):
    out = overt_cli("tasks", "humaneval", "--problem", "23").out
    assert "HumanEval/23, which ends without a newline:\n\ndef strlen(" in out
    assert '["\\nclass", "\\ndef",' in out
    assert "ends with a newline" in overt_cli("tasks", "starter", "--strip_prompt", "false").out


def test_json_holds_the_exact_chat_messages(overt_cli, cases):
    shown = json.loads(overt_cli("tasks", cases / "add-task.jsonl", "--chat", "--json").out)
    assert all(message.keys() == {"role", "content"} for message in shown["prompt"])
    [message] = shown["prompt"]
    assert message["role"] == "user"
    assert message["content"].endswith('def add(a, b):\n    """Return the sum of a and b."""\n```')


def test_bad_input_exits_with_2(overt_cli):
    unknown, several = (
        overt_cli("tasks", "starter", "--problem", "99"),
        overt_cli("tasks", "--chat"),
    )
    assert (unknown.code, several.code) == (2, 2)
    assert "its ids look like starter/0" in unknown.err
    assert "exactly one task" in several.err
