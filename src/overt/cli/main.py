"""Finds the command, runs it, and turns what goes wrong into a message and an exit code."""

import importlib
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import overt
from overt.cli.parser import Parser
from overt.cli.terminal import escaped_output
from overt.errors import InputError, OvertError, did_you_mean, suggestions

COMMANDS = {
    "run": "Generate a model's samples for a benchmark, and score them",
    "sweep": "Run a grid of models and settings into one folder of runs",
    "score": "Score samples that were made elsewhere",
    "generate": "Complete one prompt",
    "serve": "Serve a model to any agent, and record every exchange",
    "config show": "Show every setting with its source, without loading weights",
    "config save": "Store a generation config",
    "config diff": "Compare two generation configs or protocols",
    "config engines": "Say what transformers, vLLM, SGLang and llama.cpp take from a model's files",
    "config migrate": "Move generation keys out of config.json",
    "compare": "Say whether two runs differ by more than noise, and why",
    "table": "Put runs side by side in Markdown, LaTeX, CSV or HTML",
    "report": "Write a run or a comparison as one HTML page",
    "export": "Write a run in another tool's format, or as a table",
    "tasks": "List the tasks and protocols, or show a prompt",
    "env build": "Build a benchmark's pinned environment, or the programs that run workspaces",
    "env list": "List those environments, and whether each is built",
    "env pull": "Download a task's data and images ahead of a run",
    "env prune": "Remove the images that are not in use",
    "doctor": "Check the sandbox, the toolchains and the extras",
    "bigcode": "Take the flags of bigcode-evaluation-harness, and write its files",
}

_PRINT_DATA = ("generate", "export", "table")
_BAD_INPUT, _FAULT, _INTERRUPTED = 2, 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model may write what the terminal's encoding lacks; that must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = next((word for word in words if word != "--debug"), "")
    with escaped_output(prints_data=command in _PRINT_DATA):
        return _exit_code(words)


def _exit_code(words: list[str]) -> int:
    try:
        with _owning_the_process():
            _dispatch(words)
            sys.stdout.flush()
    except SystemExit as done:
        return int(done.code or 0)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python's last flush would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAULT
    except (Exception, KeyboardInterrupt) as error:
        return _report(error, debug="--debug" in words)
    return 0


def _dispatch(words: list[str]) -> None:
    if words[:1] == ["--debug"]:
        words = words[1:]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if words[:1] == ["--version"]:
        print(f"overt {overt.__version__}")
        return
    length = 2 if words[:1] in (["config"], ["env"]) else 1
    if words[length - 1 : length] in ([], ["-h"], ["--help"], ["--help-all"], ["help"]):
        print(_overview())
        return
    name = " ".join(words[:length])
    if name not in COMMANDS:
        guesses = [f"overt {guess}" for guess in suggestions(name, COMMANDS)]
        hint = did_you_mean(guesses) or "overt --help lists the commands"
        raise InputError(f"{name} is not a command", hint)
    command = importlib.import_module(f"overt.cli.{name.replace(' ', '.')}")
    parser = Parser(
        prog=f"overt {name}",
        description=COMMANDS[name] + ".",
        examples=getattr(command, "EXAMPLES", ()),
        common=getattr(command, "COMMON", ()),
    )
    command.add_arguments(parser)
    parser.add_argument("--debug", action="store_true", help="Show the traceback of an error")
    command.run(parser.parse(words[length:]))


def _overview() -> str:
    rows = "\n".join(f"  {name:<16}{summary}" for name, summary in COMMANDS.items())
    return f"usage: overt COMMAND ...\n\n{rows}\n\novert COMMAND --help lists a command's flags."


def _report(error: BaseException, debug: bool) -> int:
    if debug:
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    if isinstance(error, OvertError):
        print(f"error: {error}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, InputError) else _FAULT
    hint = "" if debug else "\n  fix:    run again with --debug to see where"
    print(f"error: {type(error).__name__}: {error}{hint}", file=sys.stderr)
    return _FAULT


@contextmanager
def _owning_the_process() -> Iterator[None]:
    """Keep notices from a library's log handlers, and treat a job scheduler's SIGTERM as Ctrl-C."""
    logger = logging.getLogger("overt")
    with ExitStack() as restore:
        restore.callback(setattr, logger, "propagate", logger.propagate)
        logger.propagate = False
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        restore.callback(signal.signal, signal.SIGTERM, before)
        yield
