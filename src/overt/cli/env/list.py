"""`overt env list`."""

import argparse

from overt.tasks.environments.pinned import ENVIRONMENTS

EXAMPLES = ("overt env list",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no flags of its own."""


def run(args: argparse.Namespace) -> None:
    for name, environment in ENVIRONMENTS.items():
        state = environment.state
        detail = environment.location if state == "built" else environment.size
        print(f"{name:<14}{state:<12}{detail}")
