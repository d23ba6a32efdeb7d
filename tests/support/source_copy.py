"""A copy of Overt's source that a test edits as a developer would, and then runs."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import overt

_DRIVER = """
import contextlib, io, json, sys
from overt.cli.main import main

for command in json.load(sys.stdin):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(command)
    out, err = out.getvalue(), err.getvalue()
    print(json.dumps({"code": code, "out": out, "text": out + err}))
"""


class SourceCopy:
    def __init__(self, folder):
        self.package = shutil.copytree(Path(overt.__file__).parent, folder / "src/overt")

    def replace(self, file, old, new):
        text = (self.package / file).read_text()
        assert old in text
        (self.package / file).write_text(text.replace(old, new))

    def add_field(self, file, class_name, line):
        tree = ast.parse((self.package / file).read_text())
        [owner] = (node for node in tree.body if getattr(node, "name", None) == class_name)
        owner.body += ast.parse(line).body
        (self.package / file).write_text(ast.unparse(tree))

    def run(self, commands, setup=""):
        """Each command's exit `code`, its standard output `out`, and all that it said, `text`."""
        printed = subprocess.check_output(
            [sys.executable, "-c", setup + _DRIVER],
            input=json.dumps(commands),
            text=True,
            env={**os.environ, "PYTHONPATH": str(self.package.parent)},
        )
        return [SimpleNamespace(**json.loads(line)) for line in printed.splitlines()]
