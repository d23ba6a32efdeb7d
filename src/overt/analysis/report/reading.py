"""Reads a run into the contents of its page, which has a bounded size."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from overt.analysis.report.contents import TaskContents
from overt.analysis.report.trajectories import TrajectoryContents
from overt.analysis.tally import RunData
from overt.records import Completion, RenderedPrompt, SampleId, Step, Verdict

MOST_SAMPLES = 50_000
"""A page shows about this many samples. Of a larger run it shows each problem's first few, and
one for each other way in which its samples ended."""
MOST_CHARACTERS = 50_000_000
"""A page holds this much of replies, messages and commands with their output. Beyond it, the
longest lose their middle."""

R = TypeVar("R", bound=Completion | Verdict | RenderedPrompt | SampleId)


def read_contents(run: RunData) -> dict[str, TaskContents]:
    """Read each task's contents. Texts are read twice: to measure them, then to pack them."""
    problems = sum(len(task.problem_ids) for task in run.record.tasks.values())
    shown = max(MOST_SAMPLES // max(problems, 1), 1)
    tasks = {
        name: (TrajectoryContents if task.workspaces else TaskContents)(run.record, name, shown)
        for name, task in run.record.tasks.items()
    }

    def with_task(records: Iterable[R]) -> Iterator[tuple[TaskContents, R]]:
        return ((tasks[record.task], record) for record in records if record.task in tasks)

    def histories() -> Iterator[tuple[TaskContents, list[Step]]]:
        return (
            (task, steps) for steps in run._histories() if (task := tasks.get(steps[0].id.task))
        )

    for was_sent, prompts in ((False, run._task_prompts()), (True, run.prompts())):
        for task, prompt in with_task(prompts):
            task.packs[prompt.problem_id].add(prompt=prompt.text, wasSent=was_sent)
    for task, completion in with_task(run.completions()):
        task.count_completion(completion)
    for task, verdict in with_task(run.verdicts()):
        task.add_verdict(verdict)
    for task, steps in histories():
        task.count_history(steps)
    faults = run._faults()
    for task, sample in with_task(faults):
        task.add_fault(sample, faults[sample])
    for task, _ in with_task(run._redrawn()):
        task.tally.redrawn += 1
    longest = _longest_that_fits(sum((task.text_lengths for task in tasks.values()), Counter()))
    for task in tasks.values():
        if longest is not None and max(task.text_lengths, default=0) > longest:
            task.longest_text = longest
    for task, completion in with_task(run.completions()):
        task.add_completion(completion)
    for task, steps in histories():
        task.add_history(steps)
    return tasks


def _longest_that_fits(lengths: Mapping[int, int]) -> int | None:
    """Find the length to cut texts to, so that all fit in `MOST_CHARACTERS`. None if they do."""
    room, texts = MOST_CHARACTERS, sum(lengths.values())
    for length, count in sorted(lengths.items()):
        if length * texts > room:
            return room // texts
        room, texts = room - length * count, texts - count
    return None
