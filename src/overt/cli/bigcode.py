"""`overt bigcode`."""

import argparse
import json
import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from overt.cli import options
from overt.cli.bigcode_flags import FLAGS, add_flags, layers_of_settings, settings_of, typed_flags
from overt.cli.parser import Parser
from overt.cli.progress import show_progress
from overt.cli.results import print_run
from overt.config.choosing import MODEL_DEFAULT
from overt.errors import InputError
from overt.files import write_atomic
from overt.runs.bigcode import modes
from overt.runs.bigcode.defaults import check_end_token, default_layer, specify_as_harness
from overt.runs.bigcode.files import Outputs, metrics
from overt.runs.bigcode.tasks import choose_tasks
from overt.runs.pipeline.plan import Progress, RunRequest
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.pipeline.sources import reference_source
from overt.runs.store.run import Run
from overt.settings.groups import GROUPS, SCORING_NAMES, WORKSPACE_NAMES, declared
from overt.settings.layers import Layer, as_json

log = logging.getLogger(__name__)

_MODES = ("generation_only", "load_generations_path", "check_references")
_FOR_SCORING = {
    *SCORING_NAMES,
    *_MODES,
    *("tasks", "n_samples", "allow_code_execution", "metric_output_path"),
    *("save_references", "save_references_path"),
}
_SHARED = {"clean_up_tokenization_spaces": False, "automodel_kwargs": {}}
"""The flags of that harness which Overt declares as settings, with their defaults there."""
# A temperature of 0, a chosen config or --max_new_tokens can change what these flags come to.
_SETTLED = {
    **{name: name for name in ("prefix", "do_sample", "temperature", "top_k", "top_p")},
    "max_length_generation": "max_length",
}

EXAMPLES = ("overt bigcode --model MODEL --tasks humaneval --allow_code_execution",)
COMMON = (
    *("model", "tasks", "n_samples", "temperature", "max_length_generation"),
    *(
        "limit",
        "allow_code_execution",
        "generation_only",
        "save_generations",
        "load_generations_path",
    ),
)


def add_arguments(parser: Parser) -> None:
    add_flags(parser)
    options.add_output_option(
        parser, "The run folder (default: one under runs/, which the same command resumes)"
    )
    options.add_config_option(parser)
    options.add_settings(
        parser, GROUPS, declared().keys() - {*FLAGS, *WORKSPACE_NAMES, "max_length"}
    )
    parser.unabbreviated |= {f"--{name}" for name in declared().keys() - {*FLAGS, *_SHARED}}


def run(args: argparse.Namespace) -> None:
    command = _Command(args)
    with show_progress() as progress:
        result = command.score(progress) if command.scores_only else command.run(progress)
    with redirect_stdout(sys.stderr):
        print_run(result)
    if command.outputs.metrics:
        text = json.dumps({**metrics(result), "config": command.config(result)}, indent=2)
        print(text)
        write_atomic(command.outputs.metrics, text)


class _Command:
    """One command line, read as that harness reads it."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._typed = typed_flags(args)
        self._flags = {name: flag.default for name, flag in FLAGS.items()} | self._typed
        self._others = options.typed_settings(args)
        self._choice = args.generation_config
        self._folder: Path | None = args.output
        self._settings = settings_of(self._typed, self._others)
        _check_modes(self._flags)
        self._tasks = choose_tasks(self._flags["tasks"])
        self.scores_only = bool(
            self._flags["load_generations_path"] or self._flags["check_references"]
        )
        self.outputs = _outputs(self._typed, self._flags)

    def run(self, progress: Progress) -> Run:
        flags, typed = self._flags, layers_of_settings(self._typed, self._settings)
        spec = specify_as_harness(flags["model"], self._choice, typed)
        if flags["eos"] != FLAGS["eos"].default:
            check_end_token(spec, flags["eos"])
        request = RunRequest(self._tasks, self._folder, [default_layer(typed), *typed], progress)
        tasks = request.resolve(spec)
        started = [Path(path) for path in flags["load_generations_intermediate_paths"] or ()]
        self._check(tasks, [])
        if flags["generation_only"] and "metric_output_path" in self._typed:
            log.warning("nothing is scored, so no file is written at --metric_output_path")
        return modes.generate(spec, tasks, request, self.outputs, started)

    def score(self, progress: Progress) -> Run:
        layers = [default_layer([]), Layer("argument", "", self._settings).only(_FOR_SCORING)]
        request = RunRequest(self._tasks, self._folder, layers, progress)
        tasks = request.resolve()
        path = self._flags["load_generations_path"]
        self._check(tasks, [Path(path)] if path else [])
        used = (
            _FOR_SCORING if path else {*_FOR_SCORING, "save_generations", "save_generations_path"}
        )
        if idle := [name for name in self._all_typed() if name not in used]:
            log.warning(
                "nothing is generated, so these flags only go into the metrics file: --%s",
                ", --".join(idle),
            )
        source = modes.generations_source(Path(path), tasks) if path else reference_source(tasks)
        result = modes.score(source, request)
        self.outputs.save_samples(result, [resolved.code_task for resolved in tasks])
        return result

    def config(self, result: Run) -> dict[str, Any]:
        """Every flag of that harness, and Overt's own that were typed."""
        config = self._flags | _SHARED | self._all_typed()
        for flag, name in _SETTLED.items():
            if entry := result.record.settings.get(name):
                config[flag] = entry.value
        return dict(as_json(config))

    def _all_typed(self) -> dict[str, Any]:
        chosen = {} if self._choice is MODEL_DEFAULT else {"generation_config": self._choice}
        return self._typed | self._others | chosen

    def _check(self, resolved: Sequence[ResolvedTask], inputs: list[Path]) -> None:
        flags, tasks = self._flags, [chosen.code_task for chosen in resolved]
        texts = [task.name for task in tasks if task.metric == "none"]
        if texts and not flags["generation_only"]:
            raise InputError(
                f"{texts[0]} writes text, so it has nothing to score", "pass --generation_only"
            )
        descriptions = [Path(flags["load_data_path"])] if flags["load_data_path"] else []
        self.outputs.check(tasks, [*inputs, *descriptions])


def _check_modes(flags: Mapping[str, Any]) -> None:
    if not flags["tasks"]:
        raise InputError("no task was given", "pass --tasks; overt tasks lists them")
    if len(modes := [f"--{name}" for name in _MODES if flags[name]]) > 1:
        raise InputError(f"{modes[0]} and {modes[1]} do not go together", "remove one of them")
    if not flags["generation_only"] and not flags["allow_code_execution"]:
        raise InputError(
            "scoring runs generated code, and this command does not allow that",
            "pass --allow_code_execution to run it in the sandbox, or --generation_only",
        )


def _outputs(typed: Mapping[str, Any], flags: Mapping[str, Any]) -> Outputs:
    """The files to write. A flag that names a file's path also switches that file on."""
    generations = flags["save_generations_path"]
    asked = typed.keys() & {"save_generations", "save_generations_path", "generation_only"}
    references = typed.keys() & {"save_references", "save_references_path"}
    return Outputs(
        metrics=None if flags["generation_only"] else Path(flags["metric_output_path"]),
        generations=generations if asked and not flags["load_generations_path"] else None,
        references=flags["save_references_path"] if references else None,
        intermediate=generations,
        every=flags["save_every_k_tasks"],
    )
