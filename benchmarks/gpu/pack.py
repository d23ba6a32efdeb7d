"""Packs Overt, its GPU tests and its GPU benchmark for a machine that reaches no package registry.

OVERT_DATA_DIR=data python -m benchmarks.gpu.pack overt-gpu.tar.gz

That machine must have torch, transformers, accelerate, pytest, pytest-xdist and hypothesis.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
HUMANEVAL = "humaneval/HumanEval.jsonl.gz"
LIBRARIES = (
    *("annotated-types", "httpcore2", "httpx2", "platformdirs", "pydantic"),
    *("pydantic_core", "pyseccomp", "tenacity", "truststore", "typing-inspection"),
)
"""What Overt needs for generating, and transformers does not bring."""
FILES = (
    *("pyproject.toml", "benchmarks/gpu", "tests/conftest.py", "tests/support"),
    *("tests/backends/torch/cuda", "tests/backends/torch/test_architectures.py"),
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", type=Path, help="The .tar.gz file to write")
    parser.add_argument("--python", default="3.12", help="The other machine's version of Python")
    parser.add_argument("--platform", default="manylinux2014_x86_64", help="Its wheels' tag")
    args = parser.parse_args()
    data = Path(os.environ.get("OVERT_DATA_DIR", "")) / HUMANEVAL
    if not data.exists():
        parser.error(f"set OVERT_DATA_DIR to a folder with {HUMANEVAL}")
    with tempfile.TemporaryDirectory() as wheels:
        pip("wheel", "--no-deps", "--wheel-dir", wheels, ROOT)
        pip(
            *("download", "--no-deps", "--only-binary", ":all:", "--dest", wheels),
            *("--python-version", args.python, "--platform", args.platform),
            *("--constraint", ROOT / "requirements.lock", *LIBRARIES),
        )
        contents = {"wheels": wheels, f"data/{HUMANEVAL}": data, **{f: ROOT / f for f in FILES}}
        with tarfile.open(args.archive, "w:gz", dereference=True) as archive:
            for name, path in contents.items():
                archive.add(path, f"overt-gpu/{name}", filter=_without_bytecode)
    print(
        f"Wrote {args.archive} ({args.archive.stat().st_size / 1e6:.1f} MB). On the other machine:"
    )
    print(f"tar xzf {args.archive.name} && python overt-gpu/benchmarks/gpu/parts.py results")


def _without_bytecode(member):
    return None if member.name.endswith("__pycache__") else member


if __name__ == "__main__":
    main()
