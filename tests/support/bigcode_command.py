"""Runs `overt bigcode` in an empty folder, and reads what it leaves there."""

import json
from pathlib import Path

from overt.runs.store.run import Run


def read(path):
    return json.loads(Path(path).read_text())


def written():
    """The files of that harness in the current folder and below."""
    paths = (path for path in Path().rglob("*.json") if path.parts[0] != "runs")
    return sorted(map(str, paths))


def only_run():
    [folder] = Path("runs").iterdir()
    return Run(folder)


def command(overt_cli, *first):
    """A function that runs the command with more flags, and insists on the exit code `code`."""

    def run(*flags, code=0):
        result = overt_cli("bigcode", *first, *flags)
        assert result.code == code, result.err
        return result

    return run
