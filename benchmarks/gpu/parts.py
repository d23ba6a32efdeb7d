"""Runs the GPU tests and the GPU benchmark from what `pack.py` packed, one part at a time.

python overt-gpu/benchmarks/gpu/parts.py results                    # every part that has not passed
python overt-gpu/benchmarks/gpu/parts.py results --parts doctor kernels
python overt-gpu/benchmarks/gpu/parts.py results --rehearse         # on the CPU, at tiny sizes

Each part writes a log of its own, so an interruption loses only the part in progress.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROWS = ("sampling", "greedy", "invariance", "cost", "long", "tight", "agents")
TESTS = {"kernels": ("test_kernels.py", "test_device.py"), "runner": ("test_runner.py",)}
PARTS = ("doctor", *TESTS, *ROWS)


def arguments_of(part, rehearse):
    """What Python is started with for `part`."""
    if part == "doctor":
        return ["-m", "overt", "doctor", "bash"]
    if part in TESTS:
        files = [f"tests/backends/torch/cuda/{name}" for name in TESTS[part]]
        workers = ["--numprocesses", "auto", "--maxprocesses", "12"]
        return ["-m", "pytest", "-q", *workers, "-m", "not gpu" if rehearse else "gpu", *files]
    return ["-m", "benchmarks.gpu", "--shape", "tiny" if rehearse else "7b", "--rows", part]


def install():
    """Install the wheels beside the pack, which leaves the machine's own Python as it was."""
    site, wheels = ROOT / "site", sorted((ROOT / "wheels").glob("*.whl"))
    if not wheels:
        sys.exit(f"{ROOT} holds no wheels. Make a pack with `python -m benchmarks.gpu.pack`")
    options = ["--quiet", "--no-index", "--no-deps", "--upgrade", "--target", site]
    if subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels]).returncode:
        version = "{}.{}".format(*sys.version_info)
        sys.exit(f"pip failed. If a wheel is not supported, pack again with --python {version}")
    return site


def run(part, results, environment, rehearse):
    """Run one part, and say whether it passed. The name of its log says so too."""
    log, began = results / f"{part}.unfinished.log", time.perf_counter()
    command = [sys.executable, "-u", *arguments_of(part, rehearse)]
    with log.open("w") as file:
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
    lines = log.read_text().splitlines()
    # The exit code of `overt doctor` speaks of the toolchains alone.
    kernels = [line for line in lines if line.split()[:2] == ["kernels:0", "ok"]]
    passed = not done.returncode and bool(part != "doctor" or kernels)
    outcome = "passed" if passed else "failed"
    log = log.replace(results / f"{part}.{outcome}.log")
    print(f"{part} {outcome} in {time.perf_counter() - began:.0f} s: {log}")
    print(*(kernels or [line for line in lines if line[:2] == "| "][1:] or lines[-1:]), sep="\n")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="The folder for the logs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="Run these, even if they passed")
    parser.add_argument("--rehearse", action="store_true", help="Use Triton's interpreter")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    args.results.mkdir(parents=True, exist_ok=True)
    environment = {
        **os.environ,
        "PYTHONPATH": str(install()),
        "OVERT_DATA_DIR": str(ROOT / "data"),
        "TRITON_INTERPRET": str(int(args.rehearse)),
    }
    left = args.parts or [p for p in PARTS if not (args.results / f"{p}.passed.log").exists()]
    passed = []
    for part in left:
        for old in args.results.glob(f"{part}.*.log"):
            old.unlink()
        passed.append(run(part, args.results, environment, args.rehearse))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
