"""`overt env pull`, and the programs that it brings."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from overt.workspaces.images.store import unpacked
from overt.workspaces.programs import program
from tests.support.images import SmallImage, files_in, toy_row


def task_file(folder, references):
    rows = [toy_row(instance_id=f"toy-{n}", image=image) for n, image in enumerate(references)]
    (path := folder / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def test_the_chosen_images_then_need_no_registry(overt_cli, registry, tmp_path, cache):
    images = [SmallImage({"a": name}) for name in "abc"]
    references = [registry.push(image, f"image:{n}") for n, image in enumerate(images)]
    task = task_file(tmp_path, references)
    pulled = overt_cli("env", "pull", task, "--limit_start", 1, "--limit", 1)
    assert (pulled.code, "1 image" in pulled.out) == (0, True)
    assert "to download for 1 image" in pulled.err
    assert [registry.downloads(image.layers[0]) for image in images] == [0, 1, 0]
    assert not cache.unpacked.entries()
    registry.requests.clear()
    with unpacked(references[1], None, 1) as found:
        assert files_in(found.layers) == {"a": "b"}
    assert not registry.requests


def test_one_fault_does_not_hold_up_the_other_images(overt_cli, registry, tmp_path):
    image = SmallImage({"a": "a"})
    task = task_file(tmp_path, [f"{registry.address}/none", registry.push(image)])
    failed = overt_cli("env", "pull", task)
    assert (failed.code, registry.downloads(image.layers[0])) == (1, 1)
    assert "1 of 2 images failed" in failed.err
    assert f"{registry.address}/none" in failed.err


def test_what_has_no_images_in_the_cache_is_refused(overt_cli, tmp_path):
    task = task_file(tmp_path, ["localhost/image"])
    assert "such as docker pull" in overt_cli("env", "pull", task, "--runtime", "docker").err
    refused = overt_cli("env", "pull", "humaneval")
    assert (refused.code, "humaneval has no images" in refused.err) == (2, True)


@pytest.mark.slow
def test_missing_programs_are_installed_once_also_under_an_event_loop(
    overt_cli, tmp_path, monkeypatch, caplog
):
    async def find(name):
        return program.__wrapped__(name)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "bare"))
    names = ["bwrap", "skopeo", "slirp4netns", "nsenter", "unshare", "mount"]
    with ThreadPoolExecutor() as threads:
        for path in threads.map(asyncio.run, map(find, names)):
            assert path.is_relative_to(tmp_path)
            subprocess.run([path, "--version"], check=True)
    assert caplog.text.count("Building workspace") == 1
    assert "workspace     built" in overt_cli("env", "list").out
