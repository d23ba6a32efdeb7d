"""What `overt serve` stores, and what `overt report` shows of it."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import overt
from tests.support.endpoints import BASH, PROVIDER_KEY, calling, serving, user

pytestmark = pytest.mark.slow

RULES = {"role": "system", "content": "Keep to these rules. " * 200}


def reply_to(served, messages, **fields):
    return served.post(json={"messages": messages, **fields}).json()["choices"][0]["message"]


@pytest.mark.parametrize("same_replies", [False, True])
def test_conversations_at_once_are_told_apart_and_stored_once(provider, tmp_path, same_replies):
    provider.script = lambda body: {"content": "same" if same_replies else str(body["seed"])}

    def converse(_):
        messages = [RULES, user("The task")]
        for step in range(5):
            messages += [reply_to(served, messages, tools=[BASH]), user(f"Output {step}")]

    with serving(tmp_path / "out", *provider.flags) as served, ThreadPoolExecutor(12) as pool:
        list(pool.map(converse, range(12)))
    steps = [(step.id.problem_id, step.number) for step in overt.Run(served.folder).steps()]
    assert sorted(steps) == sorted((str(n), step) for n in range(1, 13) for step in range(1, 6))
    stored = (served.folder / "steps.jsonl").read_text()
    assert stored.count(RULES["content"]) == stored.count("properties") == 1


def test_every_prompt_can_be_read_back_whatever_a_client_does_to_its_history(provider, tmp_path):
    draw, histories, sent = random.Random(0), [[RULES, user("The task")]], []
    for _ in range(2):  # The second endpoint goes on in the first one's folder.
        with serving(tmp_path / "out", *provider.flags) as served:
            for _ in range(40):
                messages = list(draw.choice(histories))
                if draw.random() < 0.3:
                    messages[draw.randrange(len(messages))] = user("A summary")
                fails = draw.random() < 0.1
                provider.script = lambda _, fails=fails: {"content": 7 if fails else "Yes"}
                answer = served.post(json={"messages": messages}).json()
                sent.append([message["content"] for message in messages])
                kept = [choice["message"] for choice in answer.get("choices", ())]
                histories.append([*messages, *kept[: draw.randrange(3)], user(draw.choice("ab"))])
    assert served.prompts() == sent
    assert any("fault" in line for line in served.lines())
    assert len(list(overt.Run(served.folder).steps())) == sum("reply" in x for x in served.lines())


def test_a_restart_goes_on_with_conversations_and_samples(provider, tmp_path, overt_cli):
    provider.script = lambda _: {"content": "Yes", "reasoning_content": "Because."}
    flags = [*provider.flags, "--temperature", 1]
    with serving(tmp_path / "out", *flags) as served:
        reply_to(served, [user("a")])
        assert "another process" in overt_cli("serve", *flags, "--output", served.folder).err
        served.process.kill()
    with (served.folder / "steps.jsonl").open("a") as file:
        file.write('{"task": "serve", "proble')
    with serving(tmp_path / "out", *flags) as served:
        reply_to(served, [user("a"), {"role": "assistant", "content": "Yes"}, user("b")])
        reply_to(served, [user("a")])
    places = [(line["problem_id"], line["step"], line["draw"]) for line in served.lines()]
    assert places == [("1", 1, 0), ("1", 2, 0), ("2", 1, 1)]
    assert provider.bodies[1]["messages"][1]["reasoning_content"] == "Because."
    other = overt_cli("serve", *provider.flags, "--port", 0, "--output", served.folder)
    assert other.code == 2
    assert "was served with" in other.err


@pytest.mark.parametrize("keep", [True, False])
def test_reasoning_that_a_client_drops_goes_back_as_keep_reasoning_says(provider, tmp_path, keep):
    signed = [{"type": "reasoning.encrypted", "data": "c2lnbmVk", "index": 0}]
    provider.script = lambda _: calling("ls") | {"reasoning": "Look.", "reasoning_details": signed}
    flags = [] if keep else ["--keep_reasoning", "false"]
    with serving(tmp_path / "out", *provider.flags, *flags) as served:
        reply = reply_to(served, [user("a")], tools=[BASH])
        assert reply["reasoning_details"][0]["data"] == signed[0]["data"]
        bare = {"role": "assistant", "tool_calls": reply["tool_calls"]}
        result = {"role": "tool", "tool_call_id": "call_1", "content": "a.py"}
        reply_to(served, [user("a"), bare, result], tools=[BASH])
    assert provider.bodies[1]["messages"][1].get("reasoning_details") == (signed if keep else None)
    assert ("Overt puts it back" in served.log.read_text()) == keep


def test_the_report_shows_the_conversations_as_text(provider, tmp_path, overt_cli):
    provider.script = lambda _: calling("cat <a.py>\n  ls") | {"reasoning_content": "<i>Look"}
    with serving(tmp_path / "out", *provider.flags) as served:
        reply_to(served, [RULES, user("<script>alert(1)</script>")], tools=[BASH], temperature=0.3)
        provider.script = lambda _: {"content": 7}
        served.post(json={"messages": [RULES, user("Another task")]})
    assert overt_cli("report", served.folder).code == 0
    page = (served.folder / "report.html").read_text()
    shown = ["&lt;script&gt;alert(1)", "cat &lt;a.py&gt;\n  ls", "&lt;i&gt;Look", "temperature 0.3"]
    for text in (*shown, "2 conversations", "Another task", "No reply: ", "Tools: bash"):
        assert text in page
    assert "<script>alert" not in page
    for command in (
        ["table", served.folder],
        ["compare", served.folder, served.folder],
        ["report", served.folder, served.folder, "--output", tmp_path / "both.html"],
        ["export", served.folder, "--format", "csv"],
        ["score", served.folder, "--output", tmp_path / "scored"],
        ["run", "--like", served.folder, "--output", tmp_path / "again"],
        ["run", *provider.flags, "--tasks", "starter", "--output", served.folder],
    ):
        result = overt_cli(*command)
        assert result.code == 2, command
        assert "an endpoint's conversations" in result.err, command


def test_a_folder_without_exchanges_takes_other_settings_but_a_run_is_kept(
    provider, tmp_path, overt_cli, cases, monkeypatch
):
    for temperature in (0.5, 0.7):
        with serving(tmp_path / "out", *provider.flags, "--temperature", temperature) as served:
            served.client.models.list()
    assert overt.Run(served.folder).record.settings["temperature"].value == 0.7
    monkeypatch.setenv("OPENAI_API_KEY", PROVIDER_KEY)
    flags = [*provider.flags, "--output", tmp_path / "run"]
    assert (
        overt_cli("run", *flags, "--tasks", cases / "add-task.jsonl", "--generation_only").code == 0
    )
    assert "holds a model's run" in overt_cli("serve", *flags, "--port", 0).err
