"""`overt env build`."""

import argparse

from overt.tasks.environments.pinned import ENVIRONMENTS, environment_named

EXAMPLES = ("overt env build bigcodebench", "overt env build harbor")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=" or ".join(ENVIRONMENTS))
    parser.add_argument("--force", action="store_true", help="Build it again if it is built")


def run(args: argparse.Namespace) -> None:
    environment = environment_named(args.name)
    environment.build(force=args.force)
    print(f"{environment.name} is built: {environment.location}")
