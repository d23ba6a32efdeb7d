import pytest


@pytest.fixture(autouse=True)
def own_caches(monkeypatch, tmp_path):
    for module in ("overt.runs.harbor.checks", "overt.tasks.harbor.task"):
        monkeypatch.setattr(f"{module}.user_cache_path", tmp_path.joinpath)
    monkeypatch.chdir(tmp_path)
