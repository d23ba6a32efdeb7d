import pytest

from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from tests.support.sandboxes import MACHINES, sandbox_on

ONE_WORKER = ScoreSettings(workers=1)


@pytest.fixture(scope="module")
def one_sandbox():
    """It has one worker, so each program follows the one before on the same server."""
    with LocalScorer(ONE_WORKER) as sandbox:
        yield sandbox


@pytest.fixture(scope="module", params=MACHINES)
def each_sandbox(request):
    with sandbox_on(ONE_WORKER, **MACHINES[request.param]) as sandbox:
        yield sandbox
