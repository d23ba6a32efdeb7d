"""Prints what a run or a sweep would do."""

import json
from dataclasses import asdict

from rich import filesize

from overt.analysis.formatting import counted
from overt.runs.dry_run import DryRun


def print_dry_run(planned: DryRun, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(planned), indent=2))
        return
    for name, task in planned.tasks.items():
        amount = f"{task.to_generate:,} of {counted(task.samples, 'sample')}"
        budget = f", up to {task.max_new_tokens:,} tokens a reply" if task.max_new_tokens else ""
        print(f"{name}: would generate {amount} for {counted(task.problems, 'problem')}{budget}")
        if task.rescore:
            print(f"{name}: would score the stored samples again: {task.rescore}")
    downloads = (
        f"{what} ({filesize.decimal(size)})" if size else what
        for what, size in planned.downloads.items()
    )
    print(f"Would download {'; '.join(downloads) or 'nothing'}.")
    if planned.unchecked:
        print(f"Not checked: {'; '.join(planned.unchecked)}.")
