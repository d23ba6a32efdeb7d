"""APPS's problems, from the Hub's file or from the folders of the authors' archive."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from overt.errors import InputError
from overt.files import MIB, read_json, read_text
from overt.records import Problem
from overt.tasks.data import DataFile, chosen_folder
from overt.tasks.downloads import HubFile
from overt.tasks.extraction.python_source import parse

_REPOSITORY = "codeparrot/apps"
_COMMIT = "21e74ddf8de1a21436da12e3e653065c5213e9d1"
SPLITS = {
    split: DataFile(
        f"apps/{split}.jsonl",
        f"https://huggingface.co/datasets/{_REPOSITORY}/resolve/{_COMMIT}/{split}.jsonl",
        sha256,
        on_hub=(HubFile(_REPOSITORY, _COMMIT, f"{split}.jsonl"), megabytes),
    )
    for split, megabytes, sha256 in (
        ("test", 1292, "5b003a65ac40feb47dd5eaec267a767a6fc435bdcfa68ff715fe869f948e760c"),
        ("train", 107, "45e82ef22ed8e7c0c04d881a21b923e9dd233157896b0b8d5b3493e887499cae"),
    )
}
_FILES = {
    "question": "question.txt",
    "starter_code": "starter_code.py",
    "input_output": "input_output.json",
    "solutions": "solutions.json",
}


def unpacked(split: str, data_dir: str | None) -> Path | None:
    """The split's folder from APPS.tar.gz, unless the data folder has the pinned file."""
    folder = chosen_folder(data_dir)
    if folder is None or (folder / SPLITS[split].path).is_file():
        return None
    return next((p for name in ("apps", "APPS") if (p := folder / name / split).is_dir()), None)


def read_folders(root: Path, difficulty: str) -> Iterator[dict[str, Any]]:
    """The problems of one difficulty, as rows of the Hub's file."""
    numbered = (path for path in root.iterdir() if path.name.isdecimal())
    for folder in sorted(numbered, key=lambda path: int(path.name)):
        metadata = read_json(folder / "metadata.json")
        if isinstance(metadata, dict) and metadata.get("difficulty") == difficulty:
            row = {
                field: read_text(folder / name, max_size=1024 * MIB)
                for field, name in _FILES.items()
                if field == "question" or (folder / name).is_file()
            }
            yield row | {"id": int(folder.name), "difficulty": difficulty}


def as_problem(row: dict[str, Any]) -> Problem | None:
    """Convert a row. Returns None if it has no tests, because any answer would then pass."""
    try:
        # Some tests hold numbers too long for this process to convert.
        cases = json.loads(row.get("input_output") or "{}", parse_int=str)
        solutions = json.loads(row.get("solutions") or "[]")
        count = min(len(cases.get("inputs", [])), len(cases.get("outputs", [])))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"the tests or solutions of APPS problem {row['id']} are damaged: {error}",
            "unpack APPS.tar.gz again",
        ) from None
    data = {
        "question": row["question"],
        "starter_code": row.get("starter_code") or "",
        "function": cases.get("fn_name") or None,
        "cases": row.get("input_output"),
        "case_count": count,
        "solution": next((code for code in solutions if parse(code)), ""),
    }
    return Problem(str(row["id"]), data) if count else None
