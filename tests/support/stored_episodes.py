"""Run folders of a task in workspaces, written with no model and no workspace."""

from overt.records import CommandResult, Completion, Message, RenderedPrompt, Step, Verdict
from overt.run_record import WorkspaceRecord
from overt.runs.store.run import Run
from overt.runs.store.writer import RunWriter
from tests.support.stored_runs import record_of

PATCH = "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n x = 1\n--- y\n+y = 2\n"
WORKSPACES = WorkspaceRecord(
    images={"oci:images/toy": "sha256:" + "1" * 64},
    runtime="bubblewrap 0.12",
    limits={"memory": "8192 MB, by an rlimit"},
)


def steps_of(problem, outputs, sample=0, **reply):
    """A step for each of `outputs`: a text, a `CommandResult`, or None for a malformed reply."""
    steps, told = [], ()
    for turn, output in enumerate(outputs, 1):
        counts = {"prompt_tokens": 100, "completion_tokens": 10, "cost": 0.25}
        fields = {"text": f"thought {turn}", "finish_reason": "eos", **counts, **reply}
        if isinstance(output, str):
            output = CommandResult(f"echo {turn}", 0, output, seconds=0.5)
        completion = Completion("toy", problem, sample, form="reply", turn=turn, **fields)
        commands = (output,) if output else ()
        steps.append(Step(completion, messages=told, seconds=2.0, commands=commands))
        told = (Message("user", f"<output>{output.output}</output>" if output else "Call a tool."),)
    return steps


def patch_of(problem, status, text=PATCH, *, sample=0, verdict=(), **completion):
    """A patch, and its verdict unless `status` is None."""
    key = "toy", problem, sample
    patch = Completion(*key, text, form="patch", **completion)
    return [patch, Verdict(*key, status, code=text, **dict(verdict))] if status else [patch]


def episode_of(problem, status, outputs, ending="submitted", verdict=(), sample=0, **reply):
    text = PATCH if ending == "submitted" else ""
    end = {"sample": sample, "turn": len(outputs), "ending": ending, "verdict": verdict}
    return [*steps_of(problem, outputs, sample, **reply), *patch_of(problem, status, text, **end)]


def stored_episodes(path, problem_ids, records, n_samples=1, *, task=(), **changes):
    """A folder that holds `records`. `task` and `changes` are as in `record_of`."""
    task = {"workspaces": WORKSPACES, "toolchain": "swebench 5.0.2", **dict(task)}
    record = record_of(problem_ids, n_samples, task=task, **changes)
    path.mkdir(parents=True)
    writer = RunWriter(path)
    writer.set_record(record)
    statements = [RenderedPrompt("toy", id, f"Fix {id}.") for id in problem_ids]
    writer.set_prompts(["toy"], statements, were_sent=False)
    if record.model:
        prompts = [RenderedPrompt("toy", id, f"You have a shell. Fix {id}.") for id in problem_ids]
        writer.set_prompts(["toy"], prompts)
    for stored in records:
        writer.add(stored)
    writer.write_summary()
    return Run(path)
