"""Images from a real registry."""

import base64
import json
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from overt.errors import MachineError
from overt.workspaces.images.children import stopped_by
from overt.workspaces.images.store import prune, pull, survey, unpacked
from tests.support.images import SmallImage, files_in
from tests.support.processes import free_port, wait_until

BASE = {"base": "base"}
NOISE = {"noise": random.Random(0).randbytes(200_000)}
OPEN = (
    f"import sys; from {unpacked.__module__} import *; unpacked(sys.argv[1], None, 1).__enter__()"
)
PULL = f"import sys; from {pull.__module__} import *; pull(sys.argv[1:], 1)"


def files_of(reference, digest=None, cache_gb=1):
    with unpacked(reference, digest, cache_gb) as found:
        return files_in(found.layers)


def fault_of(reference):
    return survey({reference: None}, "rootless", 1).faults[reference]


@pytest.mark.parametrize("docker", [False, True])
def test_an_index_gives_this_machines_image(registry, tmp_path, docker):
    far = SmallImage({"a": "far"}, architecture="s390x", docker=docker)
    near = SmallImage({"a": "near"}, docker=docker, compress=docker)
    index = SmallImage.index(far, near, docker=docker)
    for reference in (f"{registry.push(index)}@{index.digest}", index.write(tmp_path / "layout")):
        with unpacked(reference, None, 1) as found:
            assert (files_in(found.layers), found.digest) == ({"a": "near"}, index.digest)
            assert found.workdir == "/testbed"
    assert "made for linux/s390x" in fault_of(registry.push(far, "far:1"))
    assert "architecture" in fault_of(registry.push(SmallImage.index(far, docker=docker), "far:2"))
    assert not registry.downloads(far.layers[0])


@pytest.mark.slow
def test_a_layer_is_downloaded_once_by_threads_processes_and_after_eviction(registry, cache):
    images = [SmallImage(BASE, {"own": name}) for name in "ab"]
    first, second = (registry.push(image, f"image:{n}") for n, image in enumerate(images))
    registry.held = images[0].layers[0]["digest"]
    with (
        subprocess.Popen([sys.executable, "-c", OPEN, first]) as other,
        ThreadPoolExecutor() as threads,
    ):
        assert registry.is_holding.wait(60)
        seen = threads.map(files_of, [first, second, second])
        wait_until(lambda: len(list(cache.folder.glob("tags/[!.]*"))) == 2, "the second look-up")
        registry.go_on.set()
        assert [files["own"] for files in seen] == ["a", "b", "b"]
    assert other.returncode == 0
    cache.trim(1e-9)
    assert not cache.unpacked.entries()
    registry.is_limited = True
    assert files_of(first) == {"base": "base", "own": "a"}
    assert {registry.downloads(layer) for image in images for layer in image.layers} == {1}


def test_a_survey_says_the_size_and_then_needs_no_network(registry, caplog):
    images = [SmallImage(NOISE, {"own": name}) for name in "ab"]
    wanted = {registry.push(image, f"image:{n}"): image.digest for n, image in enumerate(images)}
    assert survey(dict.fromkeys(wanted), "rootless", 1) == (wanted, {})
    assert "0.2 MB to download for 2 images" in caplog.text
    assert not any(registry.downloads(layer) for image in images for layer in image.layers)
    registry.requests.clear()
    caplog.clear()
    assert survey(dict.fromkeys(wanted), "docker", 1) == survey(wanted, "docker", 1) == (wanted, {})
    assert not (registry.requests or caplog.text)


@pytest.mark.slow
def test_a_moved_tag_is_picked_up_by_a_second_pull_and_a_digest_stays(registry):
    old, new, newer = (SmallImage({"a": text}) for text in ("old", "new", "newer"))
    assert pull([reference := registry.push(old)], 1) == {}
    registry.push(new)
    assert files_of(reference) == {"a": "old"}
    assert pull([reference], 1) == {}
    assert (files_of(reference), files_of(reference, old.digest)) == ({"a": "new"}, {"a": "old"})
    registry.push(newer)
    prune()
    assert survey({reference: None}, "rootless", 1).digests == {reference: newer.digest}


def test_the_users_own_login_is_used(registry, tmp_path, monkeypatch):
    reference = registry.push(SmallImage(BASE))
    registry.login = base64.b64encode(b"user:password").decode()
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert f"login --compat-auth-file ~/.docker/config.json {registry.address}" in fault_of(
        reference
    )
    logins = {"auths": {registry.address: {"auth": registry.login}}}
    (tmp_path / "config.json").write_text(json.dumps(logins))
    assert files_of(reference) == BASE


def test_a_missing_image_and_an_outage_are_faults_that_say_so(registry):
    assert "check its name, and its tag" in fault_of(f"{registry.address}/none")
    with pytest.raises(MachineError, match=r"(?s)image 127.*refused.*overt env pull"):
        files_of(f"127.0.0.1:{free_port()}/image")


def test_a_registry_that_is_slow_to_fail_is_asked_no_more(monkeypatch):
    monkeypatch.setattr("overt.workspaces.images.store._LOOKUPS_AT_ONCE", 1)
    monkeypatch.setattr("overt.workspaces.images.registry._SLOW_FAILURE_SECONDS", 0)
    image = f"127.0.0.1:{free_port()}/image"
    faults = survey(dict.fromkeys([f"{image}:1", f"{image}:2"]), "rootless", 1).faults
    assert ["was not asked" in fault for fault in faults.values()] == [False, True]


def test_a_rate_limit_ends_the_requests_and_spares_what_is_known(registry, monkeypatch):
    monkeypatch.setattr("overt.workspaces.images.store._LOOKUPS_AT_ONCE", 1)
    known = survey({registry.push(SmallImage(BASE)): None}, "rootless", 1).digests
    registry.is_limited = True
    unknown = [f"{registry.address}/image:{n}" for n in range(5)]
    digests, faults = survey(dict.fromkeys([*unknown, *known]), "rootless", 1)
    assert (digests, list(faults)) == (known, unknown)
    assert all("this is a rate limit" in fault for fault in faults.values())
    assert "/v2/image/manifests/1" not in registry.requests


@pytest.mark.slow
def test_a_download_that_stalls_or_is_stopped_ends(registry, monkeypatch, caplog):
    monkeypatch.setattr("overt.workspaces.images.registry._SECONDS_BETWEEN_LINES", 0)
    reference, stop = registry.push(image := SmallImage(NOISE)), threading.Event()
    registry.held = image.layers[0]["digest"]

    def until_stopped():
        with stopped_by(stop):
            files_of(reference)

    with ThreadPoolExecutor() as threads:
        pulling = threads.submit(until_stopped)
        wait_until(lambda: "0.1 MB of 0.2 MB" in caplog.text, "progress")
        stop.set()
        assert "interrupted" in str(pulling.exception())
    monkeypatch.setattr("overt.workspaces.images.registry._STALL_SECONDS", 0)
    with pytest.raises(MachineError, match="has sent nothing"):
        files_of(reference)


@pytest.mark.parametrize(
    ("script", "end"), [(PULL, signal.SIGINT), (OPEN, signal.SIGKILL)], ids=["Ctrl-C", "kill"]
)
@pytest.mark.slow
def test_an_interrupted_pull_leaves_no_process_and_goes_on(registry, cache, script, end):
    reference = registry.push(image := SmallImage(BASE, NOISE))
    base, noise = image.layers
    registry.held = noise["digest"]
    with psutil.Popen([sys.executable, "-c", script, reference]) as process:
        assert registry.is_holding.wait(60)
        wait_until(lambda: cache.downloads.has(base["digest"][7:]), "the first layer")
        children = process.children(recursive=True)
        assert "skopeo" in [child.name() for child in children]
        process.send_signal(end)
    wait_until(lambda: not any(map(is_alive, children)), "the children's end", 30)
    assert not cache.downloads.has(noise["digest"][7:])
    registry.go_on.set()
    with unpacked(reference, None, 1) as found:
        assert (found.layers[1] / "noise").read_bytes() == NOISE["noise"]
    assert registry.downloads(base) == 1
    assert not list(cache.folder.glob("*/scratch/*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
