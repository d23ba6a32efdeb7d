"""Runs the code as a script: in a fresh process, with a real file or pipe as standard input."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH108

import atexit
import io
import os
import random
import sys
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from overt.sandbox.inside.messages import MEMORY_STATUS
from overt.sandbox.inside.python.timer import CallTimer


def run_script(
    code: CodeType, seconds: float, text: str, piped: bool, before: str
) -> tuple[int, str]:
    """Run `code` with `text` on standard input. Return its exit status and what it printed.

    The input is a pipe if `piped`, and else a file. The source `before` runs ahead of `code`.
    """
    flush(sys.__stdout__, sys.__stderr__)
    encoded = text.encode(errors="replace")
    stdin, feeding = os.pipe() if piped else (_file_of(encoded), None)
    with scratch_file() as stdout:
        if not (child := os.fork()):
            try:
                if feeding:
                    os.close(feeding)
                os.dup2(stdin, 0)
                os.dup2(stdout.fileno(), 1)
                CallTimer().start(seconds)
                os._exit(as_main(code, before))
            finally:
                os._exit(1)
        os.close(stdin)
        if feeding:
            _feed(feeding, memoryview(encoded))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stdout.seek(0)
        return status, stdout.read().decode(errors="replace")


def main_module() -> ModuleType:
    """A new `__main__`, with the attributes that a script has."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=f"{_folder()}/{sys.argv[0]}", __cached__=None, __annotations__={})
    return main


def exit_status(stop: SystemExit) -> int:
    return stop.code if isinstance(stop.code, int) else int(stop.code is not None)


def shut_down() -> None:
    """Do what the interpreter does after a script's last line."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    flush(sys.stdout, sys.stderr, sys.__stdout__)


def flush(*streams: Any) -> None:
    for stream in streams:
        try:  # noqa: SIM105  It runs after every call, and `suppress` is slower.
            stream.flush()
        except Exception:
            pass


def _folder() -> str:
    return os.environ.get("TMPDIR", ".")


def scratch_file() -> io.BufferedRandom:
    path = f"{_folder()}/.{os.urandom(8).hex()}"
    file = io.BufferedRandom(io.FileIO(path, "x+"))
    os.unlink(path)
    return file


def _file_of(content: bytes) -> int:
    with scratch_file() as file:
        file.write(content)
        file.flush()
        file.raw.seek(0)
        return os.dup(file.fileno())


def _feed(pipe: int, rest: memoryview) -> None:
    with suppress(BrokenPipeError):  # A script need not read all of its input.
        while rest:
            rest = rest[os.write(pipe, rest) :]
    os.close(pipe)


def as_main(code: CodeType, before: str) -> int:
    main = main_module()
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stdout = sys.__stdout__
    random.seed(0)
    status = 0
    try:
        if before:
            exec(before, {})
        exec(code, vars(main))
    except SystemExit as stop:
        status = exit_status(stop)
    except MemoryError:
        return MEMORY_STATUS
    except BaseException as error:
        # Python prints the error's own traceback, which begins with this frame.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    shut_down()
    vars(main).clear()  # Closes the writers that the code opened for itself and never flushed.
    return status
