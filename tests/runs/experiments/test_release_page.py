"""Follows docs/release-table.md, with tiny checkpoints and a stand-in for the hosted model."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.generated_docs import DOCS
from tests.support.stand_ins import MODEL, OpenAIStandIn, Parrot, refusal
from tests.support.tiny_models import tiny_llama
from tests.test_docs import BLOCK

CODE = """```python
double = lambda x: 2 * x
shout = str.upper
from statistics import median
```"""


class Baseline(Parrot):
    """Solves the page's problems, but the hard one only after 300 tokens."""

    def write(self, tokens, **sampling):
        yield from self.encode("Hmm. " * 60 * ("median" in self.decode(tokens)) + "\n" + CODE)


def follow(session, overt_cli):
    """Run a block's commands, and give the last exit code. They must print what the block shows."""
    for part in session.split("$ ")[1:]:
        command, *shown = (line for line in part.splitlines() if line != "...")
        program, *words = shlex.split(command)
        if program != "overt":
            subprocess.run([program, *words], check=True)
            continue
        result = overt_cli(*words)
        assert set(shown) <= set((result.out + result.err).splitlines()), result.out + result.err
    return result.code


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_page_leads_from_checkpoints_to_latex(data_dir, work, monkeypatch, overt_cli):
    monkeypatch.setenv("PROVIDER_KEY", "s3cret")
    monkeypatch.setattr("tests.support.stand_ins.CONTEXT", 8192)
    for step in (100, 200):
        tiny_llama(work / f"checkpoints/step-{step}", seed=step)
    with OpenAIStandIn(Baseline(), key="s3cret") as server:
        page = (DOCS / "release-table.md").read_text().replace("big-coder", MODEL)
        blocks = BLOCK.findall(page.replace("https://api.example.com", server.url))
        for _, title, text in blocks:
            if title:
                Path(title).write_text(text)
        first, recovery, table = (text for _, title, text in blocks if not title)

        limit = refusal(429, "Rate limit reached", Retry_After=0)
        server.intercept = lambda seen: "shout" in str(seen.body) and limit
        assert follow(first, overt_cli) == 1
        server.intercept, server.seen = lambda seen: None, []
        assert follow(recovery, overt_cli) == 0
    asked = [re.search(r"Write (\w+)", str(body))[1] for body in server.bodies]
    assert sorted(asked) == ["median"] * 4 + ["shout"] * 4

    assert follow(table, overt_cli) == 0
    latex = Path("scores.tex").read_text()
    assert re.search(r"Ours step-100.*Ours step-200.*Baseline", latex.partition(r"\toprule")[2])
    best = dict(re.findall(r"(?m)^(.+) & pass@1 .*\\textbf\{([\d.]+)\} & \S+ \\\\$", latex))
    assert best == {
        "humanevalplus": "0.0",
        **dict.fromkeys(["lab", "lab level=easy", "lab level=hard"], "100.0"),
        "mean": "50.0",
    }
    for task in ("lab", "mean"):
        assert re.search(task + r" & cost( & \S+unknown\}){2} & 0\.00\d+", latex)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:]
