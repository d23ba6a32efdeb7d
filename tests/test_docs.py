"""The manual is tested: its examples run, its links lead somewhere, its reference is current."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from overt.settings.base import declarations
from overt.settings.groups import GROUPS
from overt.settings.layers import show
from tests.support.generated_docs import DOCS, assert_page_holds
from tests.support.tiny_models import tiny_llama

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: title=\"(.+?)\")?\n(.*?)^```", re.M | re.S)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EFFECTS = {"text": "refused", "score": "scored again", "extent": "extended", "none": "goes on"}


def reference_row(declaration):
    facts = declaration.facts
    allowed = declaration.shape + (f"; {facts.range}" if facts.range else "")
    cells = [f"`{declaration.name}`", f"`{show(declaration.default)}`", allowed, facts.help]
    return f"| {' | '.join(cells)} | {EFFECTS[facts.effect]} |"


def test_the_reference_follows_the_declarations():
    lines = []
    for group, title in GROUPS.items():
        lines += [f"## {title.capitalize()}", ""]
        lines += ["| Setting | Default | Takes | Meaning | Resume |", "|---|---|---|---|---|"]
        lines += [*map(reference_row, declarations(group).values()), ""]
    assert_page_holds("settings-reference.md", "built from the declarations", "\n".join(lines))


def test_links_lead_to_files_and_the_readme_lists_every_page():
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
        }
        for page in PAGES
    }
    assert [path for paths in targets.values() for path in paths if not path.exists()] == []
    assert set(PAGES[1:]) - targets[PAGES[0]] == set()


def has_examples(page):
    return any(kind in ("python", "bash") for kind, _, _ in BLOCK.findall(page.read_text()))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tiny, data_dir, tmp_path, monkeypatch, overt_cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "example"}
    for kind, title, text in BLOCK.findall(page.read_text().replace(MODEL, str(tiny))):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif kind == "python":
            exec(compile(text, page.name, "exec"), names)
        elif kind == "bash":
            run_commands(text, overt_cli)


def run_commands(text, overt_cli):
    """A plain `overt` command runs in this process, which has imported torch already."""
    for command in text.replace("\\\n", " ").splitlines():
        words = shlex.split(command, comments=True)
        if words[:1] == ["overt"] and not {"|", ">", "<", "&&"} & set(words):
            result = overt_cli(*words[1:])
            assert result.code == 0, f"{command}\n{result.err}"
        else:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            shell = ["bash", "-eo", "pipefail", "-c", command]
            subprocess.run(shell, env={**os.environ, "PATH": path}, check=True)
