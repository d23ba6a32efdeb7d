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

README, INDEX = DOCS.parent / "README.md", DOCS / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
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


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link within the project."""
    pairs = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (name or page.name)).resolve(), anchor) for name, anchor in pairs]


def anchors(page):
    """The anchors that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(DOCS.parent)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name} has no #{anchor}"


def test_the_index_lists_every_page():
    assert {path for path, _ in links(INDEX)} == set(PAGES) - {README, INDEX}


@pytest.mark.slow
def test_the_readmes_first_command_prints_what_it_shows(tmp_path):
    (_, _, commands), (_, _, shown) = BLOCK.findall(README.read_text())[:2]
    _install, command = commands.splitlines()
    # A new user has no benchmark files, and need have no GPU.
    bare = {**os.environ, "OVERT_DATA_DIR": "", "CUDA_VISIBLE_DEVICES": ""}
    arguments = [sys.executable, "-m", *shlex.split(command)]
    done = subprocess.run(arguments, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = [line for line in shown.splitlines() if line.strip() != "..."]
    printed = (done.stderr + done.stdout).splitlines()
    assert [line for line in printed if line in expected] == expected, "\n".join(printed)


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
