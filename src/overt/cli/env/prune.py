"""`overt env prune`."""

import argparse

from overt.workspaces.images.cache import format_size
from overt.workspaces.images.store import prune

EXAMPLES = ("overt env prune",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no flags of its own."""


def run(args: argparse.Namespace) -> None:
    print(f"Freed {format_size(prune())}. Images that are in use stay.")
