"""Prompts and verdicts against those of LiveCodeBench's authors, at their commit 28fef95."""

import gzip
import hashlib
import json
import os
import shutil
import venv
from pathlib import Path

import numpy
import pytest

import overt
from tests.support.scripted import write_model
from tests.support.turns import TurningBackend

EVERYTHING = bool(os.environ.get("OVERT_TEST_HEAVY"))
AUTHORS_PROMPTS = {
    True: "cb4b365f9b42d501787cfc34ef34f5497dc65f842a7b0911ae1832b3c936cd09",
    False: "31fb6bbc573f03a18ad6af6ed6a96435dd142d9b3625ee3deac46721f2536a9b",
}
"""By `chat`, the hash of what their `format_prompt_generation` gives for all 1,055 problems."""
PASS_ONLY_HERE = {
    "o1-mini": {
        "their mock of sys.stdin": "abc303_d abc338_d abc344_b abc359_d abc380_c",
        "open(0) bypasses their mock": "abc315_b abc349_a abc359_b abc365_b",
        "they do not wait for a thread": "abc368_f abc382_c",
    },
    "qwen2.5-7b-instruct": {"their mock of sys.stdin": "abc344_b"},
    "qwen2.5-7b-instruct-selfrepair": {},
}
NEAR_THE_LIMIT = {"o1-mini": "abc301_e abc311_e abc328_e", "qwen2.5-7b-instruct": "abc346_c"}
"""Right programs that need 2 to 5 seconds on a fast machine."""


@pytest.mark.slow
@pytest.mark.parametrize("chat", AUTHORS_PROMPTS)
def test_the_prompts_are_the_authors_byte_for_byte(
    data_dir, overt_cli, tmp_path, monkeypatch, chat
):
    model = TurningBackend()
    model.reply = lambda *_: ""
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: model)
    result = overt_cli(
        *("run", "--model", write_model(tmp_path / "model"), "--tasks", "livecodebench-public"),
        *("--generation_only", "--output", tmp_path / "out"),
        *(["--chat", "--chat_template", "{{ messages }}"] if chat else []),
    )
    assert result.code == 0, result.err
    prompts = [request.prompt for request in sorted(model.requests, key=lambda r: r.problem_id)]
    digest = hashlib.sha256(
        json.dumps(prompts, default=lambda message: message.to_openai()).encode()
    ).hexdigest()
    assert (len(prompts), digest) == (1055, AUTHORS_PROMPTS[chat])


@pytest.mark.slow
@pytest.mark.parametrize("name", PASS_ONLY_HERE)
def test_verdicts_are_the_authors_but_for_their_faults(data_dir, tmp_path, name):
    """`graded_list` is the published verdict, and `public_list` their grader's on public tests."""
    file = data_dir / "livecodebench" / "generations" / f"{name}.jsonl.gz"
    with gzip.open(file) as lines:
        rows = {row["question_id"]: row for row in map(json.loads, lines)}
    explained = set(" ".join(PASS_ONLY_HERE[name].values()).split())
    slow = set(NEAR_THE_LIMIT.get(name, "").split())
    quick = [id for id, row in rows.items() if "Timeout" not in row["metadata"][0]]
    ids = set(rows if EVERYTHING else [*quick[::15], *explained])

    def passing(problems, output, **settings):
        settings |= {"problems": sorted(problems), "chat": True, "output": tmp_path / output}
        verdicts = list(overt.score(file, "livecodebench-public", **settings).verdicts())
        assert {v.problem_id: v.code for v in verdicts} == {
            id: rows[id]["code_list"][0] for id in problems
        }
        return {v.problem_id for v in verdicts if v.status == "passed"}

    ids -= set() if EVERYTHING else slow
    passed = passing(ids - slow, "most")
    passed |= passing(slow, "slow", timeout=30) if ids & slow else set()
    assert passed >= {id for id in ids if rows[id]["graded_list"][0]}
    assert passed == {id for id in ids if rows[id]["public_list"][0]} | explained


@pytest.mark.slow
@pytest.mark.parametrize("name", PASS_ONLY_HERE)
def test_under_the_protocol_verdicts_are_the_authors(data_dir, tmp_path, name):
    """Their interpreter has NumPy and no other package."""
    file = data_dir / "livecodebench" / "generations" / f"{name}.jsonl.gz"
    with gzip.open(file) as lines:
        rows = {row["question_id"]: row for row in map(json.loads, lines)}
    slow = set(NEAR_THE_LIMIT.get(name, "").split())
    quick = [id for id, row in rows.items() if "Timeout" not in row["metadata"][0]]
    differing = " ".join(PASS_ONLY_HERE[name].values()).split()
    ids = set(rows if EVERYTHING else [*quick[::15], *differing]) - slow
    settings = {"protocol": "livecodebench", "python": numpy_only(tmp_path), "chat": True}
    run = overt.score(
        file, "livecodebench-public", problems=sorted(ids), output=tmp_path / "out", **settings
    )
    passed = {v.problem_id for v in run.verdicts() if v.status == "passed"}
    assert passed == {id for id in ids if rows[id]["public_list"][0]}


def numpy_only(folder):
    venv.create(folder / "venv", symlinks=True)
    [packages] = folder.glob("venv/lib/python*/site-packages")
    for part in Path(numpy.__file__).parents[1].glob("numpy*"):
        shutil.copytree(part, packages / part.name)
    return str(folder / "venv/bin/python")
