"""The pack for a GPU machine with no registry, rehearsed on the CPU."""

import os
import subprocess
import sys
import tarfile

import pytest

pytestmark = pytest.mark.slow


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_each_part_keeps_its_result_and_the_kernels_decide_the_doctors(
    data_dir, tmp_path, pytestconfig
):
    pytest.importorskip("triton")
    archive, version = tmp_path / "pack.tar.gz", "{}.{}".format(*sys.version_info)
    pack = "-m", "benchmarks.gpu.pack", archive, "--python", version
    python(*pack, cwd=pytestconfig.rootpath, check=True)
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    bare = {**os.environ, "OVERT_DATA_DIR": "", "CUDA_VISIBLE_DEVICES": ""}

    def parts(*flags):
        return python("overt-gpu/benchmarks/gpu/parts.py", "logs", *flags, cwd=tmp_path, env=bare)

    def logs():
        return sorted(path.name for path in (tmp_path / "logs").iterdir())

    assert parts("--parts", "doctor").returncode == 1
    assert logs() == ["doctor.failed.log"]
    done = parts("--rehearse", "--parts", "doctor", "agents")
    assert done.returncode == 0, done.stdout
    assert logs() == ["agents.passed.log", "doctor.passed.log"]
    assert "| 2 conversations of 2 steps |" in done.stdout
