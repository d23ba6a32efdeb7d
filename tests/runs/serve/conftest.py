import pytest

from tests.support.endpoints import Provider, serving


@pytest.fixture(scope="module")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="module")
def shared_endpoint(shared_provider, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("serve") / "out", *shared_provider.flags) as served:
        yield served


@pytest.fixture
def served(shared_endpoint, provider):
    """An endpoint with no flag of its own. Earlier tests have left their lines in it."""
    return shared_endpoint
