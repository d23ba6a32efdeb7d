import pytest

from overt.sandbox.scorer import LocalScorer


@pytest.fixture
def submitted(monkeypatch):
    """The programs that reach the sandbox."""
    programs, submit = [], LocalScorer.submit

    def counting(self, program, limits):
        programs.append(program)
        return submit(self, program, limits)

    monkeypatch.setattr(LocalScorer, "submit", counting)
    return programs
