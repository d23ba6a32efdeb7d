import json

import pytest

from overt import Run


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """No test reads the user's cache or asks the real Hub."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def score(overt_cli, tmp_path):
    """Runs `overt score` on a program for each id, with `tmp_path` as the data folder."""

    def score(programs, *flags, task="livecodebench@v1", code=0, output="out"):
        samples = tmp_path / "samples.json"
        rows = [{"question_id": id, "code_list": [text]} for id, text in programs.items()]
        samples.write_text(json.dumps(rows, indent=4))
        result = overt_cli(
            *("score", samples, "--tasks", task, "--data_dir", tmp_path, "--workers", 1),
            *("--output", tmp_path / output, *flags),
        )
        assert result.code == code, result.err
        result.out, result.err = " ".join(result.out.split()), " ".join(result.err.split())
        if code == 0:
            run = Run(tmp_path / output)
            result.statuses = {v.problem_id: v.status for v in run.verdicts()}
            [result.summary] = run.summary["tasks"].values()
        return result

    return score
