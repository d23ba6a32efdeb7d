import pytest

from overt.sandbox.sandbox import Sandbox


@pytest.fixture
def submitted(monkeypatch):
    """The programs that reach the sandbox."""
    programs, submit = [], Sandbox.submit

    def counting(self, program, limits):
        programs.append(program)
        return submit(self, program, limits)

    monkeypatch.setattr(Sandbox, "submit", counting)
    return programs
