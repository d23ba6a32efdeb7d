"""The driver, with made-up episodes and a made-up scorer, and then with a real model."""

from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

import overt
from overt.backends.engine.scheduler import Scheduler
from overt.backends.sessions import LocalSession
from overt.episodes.actions import Generate, Store, run_program
from overt.records import Completion, Outcome, Program, SampleId
from overt.runs.pipeline import driver, model_run
from overt.runs.pipeline.driver import Driver, results_of
from overt.settings.groups import ScoreSettings
from tests.support.tiny_models import tiny_llama
from tests.support.turns import fenced, write_task

LIMITS = ScoreSettings()


class Echo:
    """A scorer whose outcome holds the program's code."""

    workers = 1

    def __init__(self, threads=None):
        self.codes, self._threads = [], threads

    def submit(self, program, limits):
        self.codes.append(program.code)
        if self._threads:
            return self._threads.submit(Outcome, "passed", program.code)
        future = Future()
        future.set_result(Outcome("passed", program.code))
        return future


@pytest.mark.parametrize(("share", "runs"), [(True, 7), (False, 500)])
def test_results_keep_their_order_and_equal_programs_run_once(share, runs):
    limits, codes = ScoreSettings(share_programs=share), [str(n % 7) for n in range(500)]
    with ThreadPoolExecutor(3) as threads:
        scorer = Echo(threads)
        outcomes = results_of(scorer, (run_program(Program(code, ""), limits) for code in codes))
    assert ([outcome.output for outcome in outcomes], len(scorer.codes)) == (codes, runs)


@pytest.mark.parametrize("in_rounds", [False, True])
def test_a_long_run_keeps_a_bounded_number_of_episodes_open(monkeypatch, in_rounds):
    monkeypatch.setattr(driver, "_MOST_PAUSED", 20)
    monkeypatch.setattr("overt.backends.sessions._SAMPLES_AHEAD", 30)
    counts, most_open = Counter(), []

    def compute(waiting):
        while waiting:
            request = waiting.popleft()
            yield [Completion("t", request.problem_id, n, "") for n in request.samples]

    def episode(number):
        counts["opened"] += 1
        most_open.append(counts["opened"] - counts["ended"])
        for step in (1, 2, 3):
            yield Store((yield Generate(SampleId("t", str(number), 0), "prompt", step)))
            yield from run_program(Program(f"{number} {step}", ""), LIMITS)
        counts["ended"] += 1

    scorer, stored = Echo(), []
    runner = Driver(scorer, stored.append, lambda: LocalSession(compute), in_rounds=in_rounds)
    runner.run([episode(number)] for number in range(1000))
    assert (counts["ended"], len(stored), len(scorer.codes)) == (1000, 3000, 3000)
    assert max(most_open) <= 60


def test_turns_that_flow_give_the_texts_of_rounds_and_compute_a_prompt_once(tmp_path, monkeypatch):
    model, task = tiny_llama(tmp_path / "model"), write_task(tmp_path / "add.jsonl", 3)
    computed, plan = [], Scheduler.plan

    def counting(scheduler):
        planned = plan(scheduler)
        starts = scheduler._rows.start[planned.step.rows].repeat(planned.step.counts)
        computed.append((planned.step.positions < starts).sum())
        return planned

    def steps(cores):
        monkeypatch.setattr(model_run, "usable_cores", lambda: cores)
        computed.clear()
        template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
        settings = {"turns": 4, "n_samples": 2, "temperature": 1, "max_new_tokens": 6}
        output = tmp_path / str(cores)
        run = overt.evaluate(
            model, task, chat=True, chat_template=template, output=output, **settings
        )
        assert 0 < sum(computed) < sum(reply.prompt_tokens for reply in run.completions())
        return {(step.reply, step.messages) for step in run.steps()}

    monkeypatch.setattr(Scheduler, "plan", counting)
    assert len(in_rounds := steps(cores=2)) == 24
    assert steps(cores=64) == in_rounds


def test_score_and_a_judge_agree_on_a_whole_program(tmp_path):
    task = write_task(tmp_path / "add.jsonl", 2)
    right = "from __future__ import annotations\n\ndef add(a: Unknown):\n    return a + 1\n"
    for chat, texts in [(False, [right, "    return a"]), (True, [fenced(right), "<think>no"])]:
        rows = [{"task_id": "add/1", "completion": text} for text in texts]
        run = overt.score(rows, task, chat=chat, output=tmp_path / str(chat))
        with overt.Judge(task, chat=chat) as judge:
            verdicts = judge.score(["add/1"] * 2, texts)
        stored = sorted(run.verdicts(), key=lambda verdict: verdict.id)
        assert [v.status for v in verdicts] == ["passed", "failed"]
        assert [(v.status, v.program_sha256) for v in stored] == [
            (v.status, v.program_sha256) for v in verdicts
        ]
