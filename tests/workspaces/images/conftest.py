import pytest

from overt.workspaces.images.cache import ImageCache
from tests.support.images import move_cache
from tests.support.registry import docker_registry, proxied


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, in a folder whose name skopeo's references and mount options cannot hold."""
    move_cache(monkeypatch, tmp_path / "a cache:+[1],")
    monkeypatch.setattr("overt.workspaces.images.registry._RETRIES", 0)
    monkeypatch.setattr("overt.workspaces.images.cache.SPARE_BYTES", 0)
    return ImageCache()


@pytest.fixture(scope="session")
def real_registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.fixture
def registry(real_registry):
    with proxied(real_registry) as front:
        yield front
