"""`score --references` for Harbor's tasks: runs each task's own solution as a trial."""

from collections.abc import Sequence
from contextlib import closing

from overt.errors import InputError
from overt.run_record import RunRecord
from overt.runs.pipeline.driver import Driver
from overt.runs.pipeline.episodes import Episodes
from overt.runs.pipeline.folder import open_run
from overt.runs.pipeline.plan import RunRequest, blank_record, plan_tasks
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.start import begin, store_statements
from overt.runs.pipeline.trials import TaskTrials
from overt.runs.store.resume import check_origin, with_tasks
from overt.runs.store.run import Run


def run_solutions(tasks: Sequence[ResolvedTask], request: RunRequest) -> Run:
    """Their verdicts replace those that a model's run has cached."""
    if others := [resolved.task.name for resolved in tasks if not resolved.harbor]:
        raise InputError(
            f"the references of Harbor's tasks are trials, and those of {others[0]} are not",
            "score each kind with a command of its own",
        )
    blank = blank_record("references")
    with (
        open_run(request.folder()) as writer,
        closing(Resources()) as resources,
        resources.workspaces(tasks) as workspaces,
    ):
        assert workspaces
        if writer.earlier and writer.started:
            check_origin(writer.earlier.record, blank)
        plans = plan_tasks(tasks, request, writer.started)
        trials = {name: TaskTrials(p, writer, resources.harbor, None) for name, p in plans.items()}

        def described() -> RunRecord:
            return with_tasks(blank, (task.plan.record(1) for task in trials.values()))

        plans = {name: task.make_ready(workspaces, {}) for name, task in trials.items()}
        begin(writer, resume := writer.plan_resume(described()), plans)
        store_statements(writer, plans)
        episodes = Episodes(writer, resume.record, plans, {}, request.progress)
        episodes.report_start("scoring")
        try:
            for name, task in trials.items():
                if task.has_work:
                    with task.running(None, {}) as running:
                        driver = Driver(None, episodes.store, max_episodes=task.at_once)
                        driver.run(episodes.of_trials(name, running))
                    verdicts = [v for v in writer.samples().verdicts if v.task == name]
                    task.check([verdict.problem_id for verdict in verdicts], verdicts)
        finally:
            writer.set_record(writer.plan_resume(described()).record)
        episodes.raise_faults()
    return Run(writer.path)
