"""Serves Overt's calls."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from . import agents, jobs, listing, trials
from .link import overt


def main(fd: int) -> None:
    calls: dict[str, Callable[..., Awaitable[Any]]] = {
        "list_tasks": listing.list_tasks,
        "describe_agent": agents.describe_agent,
        "check_environment": trials.check_environment,
        "run_trial": trials.run_trial,
        "end_agent": trials.end_agent,
        "write_job": jobs.write_job,
    }
    asyncio.run(overt.serve(fd, calls))
