"""The budget and the disk."""

import random
import subprocess
import sys

import pytest

from overt.errors import MachineError
from overt.workspaces.images.shelf import Shelf
from overt.workspaces.images.store import prune, pull, survey, unpacked
from tests.support.images import SmallImage

MB = 10**6
HOLD = f"""
import sys
from {unpacked.__module__} import unpacked
with unpacked(sys.argv[1], None, 1) as found:
    print(found.layers[0], flush=True)
    sys.stdin.read()
"""


def megabyte(seed):
    return SmallImage({"noise": random.Random(seed).randbytes(MB)})


def visit(reference, cache_gb):
    with unpacked(reference, None, cache_gb) as found:
        return found.layers[0]


@pytest.fixture
def disk(cache, monkeypatch):
    """Sets the size of a disk that holds only the cache."""

    def resize(size):
        def free_bytes(_):
            return size - cache.downloads.size() - cache.unpacked.size()

        monkeypatch.setattr(Shelf, "free_bytes", free_bytes)

    return resize


def test_the_least_recently_used_layer_goes_first(tmp_path):
    a, b, c = (megabyte(name).write(tmp_path / name) for name in "abc")
    folders = [visit(reference, 0.0025) for reference in (a, b, a, c)]
    assert [folder.exists() for folder in folders] == [True, False, True, True]


def test_what_is_in_use_stays_beyond_the_budget_with_one_warning(tmp_path, cache, caplog):
    a, b = (megabyte(name).write(tmp_path / name) for name in "ab")
    with unpacked(a, None, 0.0005) as first:
        second = visit(b, 0.0005)
        assert first.layers[0].exists()
        assert not second.exists()
    assert cache.unpacked.size() == 0
    assert caplog.text.count("more than image_cache_gb") == 1


@pytest.mark.slow
def test_prune_spares_another_process_until_it_is_killed(registry, overt_cli, cache):
    used, unused = (registry.push(megabyte(name), f"image:{name}") for name in "ab")
    visit(unused, 1)
    command, pipe = [sys.executable, "-c", HOLD, used], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as holder:
        folder = holder.stdout.readline().strip()
        assert "Freed 2.0 MB" in overt_cli("env", "prune").out
        assert list(map(str, cache.unpacked.data.iterdir())) == [folder]
        holder.kill()
    assert prune() // MB == 2
    assert not list(cache.unpacked.data.iterdir())


def test_a_disk_that_is_too_small_is_refused_before_any_download(registry, disk):
    images = [megabyte(seed) for seed in range(3)]
    wanted = {registry.push(image, f"image:{n}"): None for n, image in enumerate(images)}
    disk(5 * MB)
    with pytest.raises(MachineError, match=r"(?s)about 10.0 MB.*room for 5.0 MB.*image_cache_gb"):
        survey(wanted, "rootless", 1)
    assert len(survey(wanted, "rootless", 0.001).digests) == 3
    with pytest.raises(MachineError, match=r"about 6\.0 MB"):
        pull(wanted, 0.001)
    disk(MB // 2)
    with pytest.raises(MachineError, match=r"needs about 1\.0 MB more"):
        visit(next(iter(wanted)), 1)
    assert not any(registry.downloads(image.layers[0]) for image in images)


@pytest.mark.slow
def test_two_passes_fit_a_disk_that_cannot_keep_every_download(registry, disk, caplog):
    images = [megabyte(seed) for seed in range(4)]
    references = [registry.push(image, f"image:{n}") for n, image in enumerate(images)]
    disk(7.5 * MB)  # Unpacking one reserves 4 MB, which leaves room for three downloads.
    for reference in references * 2:
        assert visit(reference, 1).exists()
    assert [registry.downloads(image.layers[0]) for image in images] == [1, 1, 2, 2]
    assert caplog.text.count("will be downloaded again") == 1
