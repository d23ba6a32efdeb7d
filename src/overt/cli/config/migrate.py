"""`overt config migrate`: move generation keys out of `config.json`."""

import argparse
import sys

from overt.checkpoints.model_files import open_model_files
from overt.config.migration import Migration, plan_migration
from overt.errors import InputError, MachineError, OvertError

EXAMPLES = (
    "overt config migrate ./my-model",
    "overt config migrate ./my-model --write",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="Folders, or ids on the Hub")
    parser.add_argument("--write", action="store_true", help="Change the folders")
    parser.add_argument("--open_pr", action="store_true", help="Open pull requests on the Hub")
    parser.add_argument("--revision", help="The branch on the Hub")
    parser.add_argument("--subfolder", default="", help="The folder inside each model")


def run(args: argparse.Namespace) -> None:
    """Migrate each model, and go on to the next if one fails."""
    models = list(dict.fromkeys(args.models))
    failures: dict[str, OvertError] = {}
    for model in models:
        try:
            _migrate(model, args)
        except OvertError as error:
            if len(models) == 1:
                raise
            print(f"error: {model}: {error}", file=sys.stderr)
            failures[model] = error
    if failures:
        bad_input = all(isinstance(error, InputError) for error in failures.values())
        raise (InputError if bad_input else MachineError)(
            f"{len(failures)} of {len(models)} models cannot be migrated: {', '.join(failures)}"
        )


def _migrate(model: str, args: argparse.Namespace) -> None:
    migration = plan_migration(open_model_files(model, args.revision, args.subfolder))
    if not migration.texts:
        print(f"{model}: nothing to move", file=sys.stderr)
        return
    print(migration.diff(), end="", flush=True)
    print(f"{model}: {_apply(migration, args)}", file=sys.stderr)


def _apply(migration: Migration, args: argparse.Namespace) -> str:
    """Write the files or open a pull request, if asked to. Returns a line on the outcome."""
    on_hub = migration.files.commit is not None
    if on_hub and args.open_pr:
        url, is_new = migration.open_pull_request(args.revision)
        print(url)
        return "opened a pull request" if is_new else "that pull request is open already"
    if not on_hub and args.write:
        migration.write()
        return f"wrote {' and '.join(migration.texts)}; the settings are the same as before"
    place, flag = ("on the Hub", "--open_pr") if on_hub else ("a folder", "--write")
    if args.write or args.open_pr:
        raise InputError(f"{migration.files.name} is {place}, and is unchanged", f"pass {flag}")
    return f"nothing was changed; pass {flag} to apply this"
