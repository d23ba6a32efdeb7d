"""Turns other tools' logs and folders into plain rows of samples."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from overt.errors import InputError
from overt.files import MAX_EXPANDED, file_error, read_json_records, read_text
from overt.runs.formats.predictions import keyed_predictions, submission_files, submission_rows

Records: TypeAlias = Iterable[tuple[str, Any]]
"""JSON values, each with the place where it starts, such as "line 4"."""

ID_FIELDS = ("task_id", "problem_id", "question_id", "name", "id")

_MULTIPL_E_FILE = re.compile(r"[^.]*_\d+[^.]*\.json(?:\.gz)?")
_INSPECT_GRADES = {"C": True, "I": False, "1": True, "0": False, "1.0": True, "0.0": False}


def sample_files(folder: Path) -> list[Path]:
    """The files of a folder of EvalPlus (`HumanEval_0/0.py`), MultiPL-E or SWE-bench, in order."""
    try:
        programs = [p for p in folder.glob("[!.]*/*.py") if p.stem.isdigit()]
        files = programs or [p for p in folder.iterdir() if _MULTIPL_E_FILE.fullmatch(p.name)]
        files = files or submission_files(folder)
    except OSError as error:
        raise file_error("read", str(folder), error) from None
    return sorted(files, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)))


def records_in(path: Path, max_record: int | None = None) -> Records:
    """The JSON values of a file, or the samples of a folder."""
    if path.suffix == ".eval" and path.is_file():
        raise InputError(
            f"{path} is one of Inspect's archives, and Overt reads its JSON logs",
            "convert it with: inspect log convert --to json --output-dir logs FILE",
        )
    if not path.is_dir():
        yield from ((f"line {line}", value) for line, value in read_json_records(path, max_record))
        return
    files = sample_files(path)
    if set(files) == set(submission_files(path)):
        yield from submission_rows(path, files)
        return
    for file in files:
        where = str(file.relative_to(path))
        if file.suffix == ".py":
            yield (
                where,
                {"task_id": file.parent.name.replace("_", "/"), "solution": read_text(file)},
            )
        else:
            yield from ((where, _with_results(row, file)) for _, row in read_json_records(file))


def _with_results(row: Any, file: Path) -> Any:
    """Add the verdicts in MultiPL-E's file of results, for the programs that are the row's own."""
    results_file = file.with_name(file.name.replace(".json", ".results.json"))
    if not (isinstance(row, dict) and results_file.is_file()):
        return row
    records = (record for _, record in read_json_records(results_file, MAX_EXPANDED))
    results = [result for record in records for result in _flat(_at(record, "results"))]
    passed = {str(_at(result, "program")): _at(result, "status") == "OK" for result in results}
    texts = _flat(row.get("completions"))
    programs = (f"{row.get('prompt')}{text}\n{row.get('tests')}" for text in texts)
    return {"passed": list(map(passed.get, programs)), **row}


def plain_rows(records: Records) -> Records:
    """Unpack the records of other tools into rows, and yield the rest as they are."""
    first_filter = None
    for where, record in records:
        if not isinstance(record, Mapping):
            yield where, record
        elif isinstance(record.get("doc"), Mapping) and record.keys() & {"resps", "filtered_resps"}:
            # The harness logs the same replies once for each of a task's filters.
            first_filter = first_filter or record.get("filter")
            if record.get("filter") == first_filter:
                yield where, _lm_eval_row(record)
        elif isinstance(record.get("eval"), Mapping) and isinstance(record.get("samples"), list):
            for number, sample in enumerate(record["samples"], 1):
                yield (
                    f"sample {number}",
                    _inspect_row(sample) if isinstance(sample, dict) else sample,
                )
        elif "code" in record and _at(record, "metadata", "problem_id") is not None:  # DS-1000
            yield where, {"task_id": record["metadata"]["problem_id"], "completion": record["code"]}
        elif predictions := keyed_predictions(record):
            yield from ((f"entry {number}", row) for number, row in enumerate(predictions, 1))
        elif _holds_lists(record.get("eval"), dict):  # EvalPlus's results
            yield from ((where, row) for rows in record["eval"].values() for row in rows)
        elif _holds_lists(by_id := record.get("raw_generations", record), str):  # CRUXEval
            for id, texts in by_id.items():
                passed = _at(record, "raw_scored_generations", id)
                yield where, {"task_id": id, "solution": texts, "passed": passed}
        else:
            yield where, record


def _holds_lists(value: object, item: type) -> bool:
    """Whether `value` maps problem ids to lists of `item`."""
    if not isinstance(value, Mapping) or not value or value.keys() & ID_FIELDS:
        return False
    return all(
        isinstance(items, list) and all(isinstance(element, item) for element in items)
        for items in value.values()
    )


def _lm_eval_row(record: Mapping[str, Any]) -> dict[str, Any]:
    """A row of lm-evaluation-harness's `--log_samples`. Its filters build whole programs."""
    ids = (record["doc"][field] for field in ID_FIELDS if field in record["doc"])
    prompt = _at(record, "arguments", "gen_args_0", "arg_0")
    prompt = prompt if isinstance(prompt, str) else ""
    replies = [_with_prefill(reply, prompt) for reply in _flat(record.get("resps"))]
    programs = list(_flat(record.get("filtered_resps")))
    # The harness logs only the share that passed, which tells of each sample if it is 0 or 1.
    share = record.get("pass@1", record.get("pass_at_1"))
    return {
        "task_id": next(ids, record.get("doc_id")),
        "responses": replies or None,
        "solution": programs or None,
        "passed": [share] * len(programs or replies) if share in (0, 1) else None,
        "prompt": prompt,
    }


def _with_prefill(reply: Any, prompt: str) -> Any:
    """Put back the start of a code block that the prompt opened for the reply to continue."""
    _, fence, opened = prompt.rpartition("```")
    if not (isinstance(reply, str) and fence and opened[:1].isalpha()):
        return reply
    return reply if reply.partition("```")[2][:1].isalpha() else fence + opened + reply


def _inspect_row(sample: dict[str, Any]) -> dict[str, Any]:
    """A sample of an Inspect log: one epoch of a problem, with a reply for each choice."""

    def text(content: Any, kind: str) -> str:
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        shown = (p for p in parts if _at(p, "type") == kind and not _at(p, "redacted"))
        texts = (str(part.get(kind) or "") for part in shown)
        return "\n".join(map(resolved, texts))

    def resolved(value: str) -> str:
        key = value.removeprefix("attachment://")
        return str(_at(sample, "attachments", key) or value) if key != value else value

    contents = [
        _at(choice, "message", "content") for choice in _flat(_at(sample, "output", "choices"))
    ]
    scores = sample["scores"].values() if isinstance(sample.get("scores"), dict) else ()
    grades = {_INSPECT_GRADES.get(str(_at(score, "value"))) for score in scores}
    return {
        "task_id": sample.get("id"),
        "passed": grades.pop() if len(grades) == len(contents) == 1 else None,
        "responses": [text(content, "text") for content in contents] or None,
        "reasoning": [text(content, "reasoning") for content in contents],
    }


def is_null(value: object) -> bool:
    """pandas writes NaN for a cell without a value."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
