"""`overt config save`: store a generation config in a folder or on the Hub."""

import argparse
from pathlib import Path

from overt.checkpoints.model_files import is_hub_id, open_model_files
from overt.cli.options import add_settings, typed_layer
from overt.config.choosing import MODEL_DEFAULT, chosen_layers, generation_layers
from overt.config.generation_config import GenerationConfig, Push, push, save
from overt.config.stored import NAME, TEMPLATE_KWARGS, StoredConfigs
from overt.errors import InputError
from overt.settings.base import resolve
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer

EXAMPLES = (
    "overt config save ./my-model --name creative --temperature 0.8 --top_p 0.95",
    """overt config save . --name fast --chat_template_kwargs '{"enable_thinking": false}'""",
)
COMMON = ("push_to_hub", "temperature", "top_p", "max_new_tokens", "stop_strings", TEMPLATE_KWARGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FOLDER", help="With --push_to_hub, an id on the Hub")
    parser.add_argument(
        "--name", help="Save as NAME_generation_config.json (default: as the model's own config)"
    )
    parser.add_argument(
        "--generation_config",
        default=MODEL_DEFAULT,
        metavar="CONFIG",
        help="Start from a file, a preset or a stored name (default: only the typed settings)",
    )
    parser.add_argument("--model", help="Start from this model's settings")
    parser.add_argument("--subfolder", default="", help="The folder inside the target")
    parser.add_argument("--overwrite", action="store_true", help="Replace a file that differs")
    hub = parser.add_argument_group("the Hub")
    hub.add_argument("--push_to_hub", action="store_true", help="Commit to that repository")
    hub.add_argument("--open_pr", action="store_true", help="Open a pull request there instead")
    hub.add_argument("--revision", help="The branch to commit to")
    hub.add_argument("--private", action="store_true", help="Make a new repository private")
    add_settings(parser, [GenerationSettings])
    add_settings(parser, [DecodeSettings], only=[TEMPLATE_KWARGS])


def run(args: argparse.Namespace) -> None:
    typed = typed_layer(args)
    if not typed.values and not args.model and args.generation_config is MODEL_DEFAULT:
        raise InputError(
            "there is nothing to save",
            "pass settings, such as --temperature 0.8, or a --generation_config to start from",
        )
    if TEMPLATE_KWARGS in typed.values and args.name is None:
        raise InputError(
            f"a model's own config cannot hold {TEMPLATE_KWARGS}, as no engine reads it there",
            "pass --name, as in --name thinking",
        )
    on_hub = args.push_to_hub or args.open_pr
    if not on_hub:
        _check_folder(args)
    config = resolve(GenerationConfig, [*_start(args, on_hub), typed])
    if on_hub:
        private = args.private or None
        to = Push(args.target, args.revision, args.subfolder, None, private, args.open_pr)
        print(push(config, to, args.name, overwrite=args.overwrite or args.open_pr))
    else:
        print(save(config, Path(args.target, args.subfolder), args.name, overwrite=args.overwrite))


def _start(args: argparse.Namespace, on_hub: bool) -> list[Layer]:
    """The layers under the typed settings. Without `--model`, names are looked up in the target."""
    choice = args.generation_config
    if args.model is not None:
        return generation_layers(open_model_files(args.model), choice)
    if choice is MODEL_DEFAULT:
        return []
    try:
        return chosen_layers(None, choice)
    except InputError:
        may_be_stored = NAME.fullmatch(choice) and not Path(choice).is_file()
        if not (may_be_stored and (on_hub or Path(args.target).is_dir())):
            raise
    files = open_model_files(args.target, args.revision, args.subfolder)
    return chosen_layers(StoredConfigs(files), choice)


def _check_folder(args: argparse.Namespace) -> None:
    if args.revision or args.private:
        raise InputError("--revision and --private are for the Hub", "add --push_to_hub")
    # A new folder with a model's id as its path would hide that model from then on.
    if not Path(args.target).parent.is_dir() and is_hub_id(args.target):
        raise InputError(
            f"there is no folder {args.target}, and it looks like an id on the Hub",
            f"add --push_to_hub or --open_pr; or write ./{args.target} to make the folder",
        )
