"""`JobFolder`: the job of Harbor's that a run keeps for each such task."""

import json
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from overt.runs.harbor.results import TrialResult
from overt.runs.harbor.trials import Trials
from overt.runs.store.files import HARBOR_JOBS, SET_ASIDE
from overt.runs.store.journal import writing

RESULT = "result.json"


class JobFolder:
    """It holds the trials that the run counts, and those that a fault has just ended."""

    def __init__(self, run: Path, task: str) -> None:
        self.path, self._aside = run / HARBOR_JOBS / task, run / SET_ASIDE / task
        self.id: str = self._result().get("id") or str(uuid4())

    def keep_only(self, trials: Collection[str]) -> None:
        """Set aside every other trial, and bring back each of these."""
        folders = [*self.path.glob("*/"), *self._aside.glob("*/")]
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            for folder in folders:
                if (home := self.path if folder.name in trials else self._aside) != folder.parent:
                    home.mkdir(parents=True, exist_ok=True)
                    # A killed run's Harbor may still have written there after it was set aside.
                    shutil.rmtree(home / folder.name, ignore_errors=True)
                    folder.rename(home / folder.name)

    def is_finished_with(self, trials: Collection[str]) -> bool:
        held, result = {folder.name for folder in self.path.glob("*/")}, self._result()
        counts = result.get("n_total_trials"), result.get("stats", {}).get("n_completed_trials")
        return held == set(trials) and counts == (len(held), len(held))

    def mean(self) -> dict[str, float]:
        return next(iter(harbors_means(self._result()).values()), {})

    def agent_versions(self) -> tuple[str, ...]:
        """An agent that is installed in each container may have had several."""
        results = (
            TrialResult.model_validate_json(p.read_bytes()) for p in self.path.glob(f"*/{RESULT}")
        )
        return tuple(sorted({r.agent_info.version or "unknown" for r in results if not r.fault}))

    def write(self, trials: Trials, problems: Collection[str], counts: Mapping[str, int]) -> None:
        """Have Harbor write the job's own files. `counts` are the keys of its config that count."""
        tasks, dataset = [trials.task.listed[id] for id in problems], trials.task.listing.dataset
        configs = [task.config for task in tasks]
        if dataset and len(tasks) < len(trials.task.listed):
            dataset = dataset | {"task_names": [task.name_in_dataset for task in tasks]}
        config = {
            **trials.limits.config,
            **counts,
            **({"datasets": [dataset]} if dataset else {"tasks": configs}),
            "jobs_dir": str(self.path.absolute().parent),
            "job_name": self.path.name,
            "agents": [trials.agent],
        }
        trials.harbor.ask("write_job", config=config, tasks=configs, job_id=self.id).result()

    def _result(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):  # It is written anew from the trials.
            return dict(json.loads((self.path / RESULT).read_bytes()))
        return {}


def harbors_means(job_result: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Read the first metric of each of a job's evaluations, named `AGENT__MODEL__DATASET`."""
    evaluations = (job_result.get("stats") or {}).get("evals") or {}
    return {name: next(iter(each.get("metrics") or ()), {}) for name, each in evaluations.items()}
