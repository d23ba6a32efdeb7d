"""Reads SWE-bench's predictions, and the verdicts that a submission's folder holds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from overt.errors import InputError
from overt.files import MAX_EXPANDED, file_error, read_json, read_json_records

_NAMES = ("all_preds.jsonl", "preds.json")


def is_prediction(row: Mapping[str, Any]) -> bool:
    """Whether the row holds a patch, in the authors' format or as a run of Overt's stores it."""
    return "model_patch" in row or row.get("form") == "patch"


def keyed_predictions(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of an object that maps ids to predictions, or none for any other record."""
    if not all(isinstance(row, Mapping) for row in record.values()):
        return []
    if not any("model_patch" in row for row in record.values()):
        return []
    return [{"instance_id": key, **row} for key, row in record.items()]


def submission_files(folder: Path) -> list[Path]:
    """Return a submission's file of predictions, or else the patches in its logs."""
    named = [folder / name for name in _NAMES if (folder / name).is_file()]
    return named[:1] or list(folder.glob("logs/*/patch.diff"))


def submission_rows(folder: Path, files: list[Path]) -> Iterator[tuple[str, Any]]:
    """Yield the predictions in `files`, each with `resolved` from its report, if it has one."""
    rows = [(f"{file.relative_to(folder)}{at}", row) for file in files for at, row in _rows(file)]
    ids = [str(row.get("instance_id")) if isinstance(row, dict) else None for _, row in rows]
    counts = Counter(ids)
    reports = {path.parent.name: path for path in folder.glob("logs/*/report.json")}
    for (where, row), id in zip(rows, ids, strict=True):
        # A report does not say which of several patches it is about.
        is_reported = id in reports and counts[id] == 1
        yield where, {"resolved": _resolved(reports[id]), **row} if id and is_reported else row


def _rows(file: Path) -> Iterator[tuple[str, Any]]:
    if file.name in _NAMES:
        for line, record in read_json_records(file, MAX_EXPANDED):
            rows = keyed_predictions(record) if isinstance(record, dict) else []
            yield from ((f", line {line}", row) for row in rows or [record])
        return
    try:
        patch = file.read_bytes().decode()  # Reading it as text would change its line ends.
    except OSError as error:
        raise file_error("read", str(file), error) from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text", "write it with git diff --binary") from None
    yield "", {"instance_id": file.parent.name, "model_patch": patch}


def _resolved(path: Path) -> object:
    report = read_json(path)
    entry = report.get(path.parent.name) if isinstance(report, dict) else None
    if not isinstance(entry, dict) or "resolved" not in entry:
        raise InputError(
            f"{path} does not say whether {path.parent.name} is resolved",
            "remove it, or score the file of predictions without its folder",
        )
    return entry["resolved"]
