"""Read the descriptions that `humanevalexplainsynthesize` starts from."""

from collections.abc import Callable, Sequence
from pathlib import Path

from overt.errors import InputError
from overt.files import open_text, read_json, read_json_records
from overt.records import Form, Problem


def read_descriptions(
    source: str, task: str, problems: Sequence[Problem], clean: Callable[[Problem, str, Form], str]
) -> dict[str, list[str]]:
    """Each problem's descriptions, by its id.

    `source` is bigcode-evaluation-harness's generations file for the describing `task`, or a run
    folder, or its `completions.jsonl`. `clean` turns a run's raw text into a description.
    """
    path = Path(source).expanduser()
    path = path / "completions.jsonl" if path.is_dir() else path
    with open_text(path) as stream:
        is_list = stream.read(4096).lstrip().startswith("[")
    by_problem = _from_lists(path, problems) if is_list else _from_run(path, task, problems, clean)
    if not any(by_problem.values()):
        raise InputError(f"{path} holds no description from {task}", _hint(task))
    return by_problem


def _hint(task: str) -> str:
    return f"run {task} first, and pass its run folder as --load_data_path"


def _from_lists(path: Path, problems: Sequence[Problem]) -> dict[str, list[str]]:
    lists = read_json(path)
    are_texts = all(isinstance(x, list) and all(isinstance(t, str) for t in x) for x in lists)
    if not are_texts or len(lists) > len(problems):
        raise InputError(
            f"{path} is not a list of at most {len(problems)} lists of descriptions",
            "give one list of texts for each problem, in the benchmark's order",
        )
    return {problem.id: texts for problem, texts in zip(problems, lists, strict=False)}


def _from_run(
    path: Path, task: str, problems: Sequence[Problem], clean: Callable[[Problem, str, Form], str]
) -> dict[str, list[str]]:
    by_id = {problem.id: problem for problem in problems}
    samples: dict[tuple[str, int], str] = {}
    for number, row in read_json_records(path):
        match row:
            case {"task": str(other)} if other != task:
                continue
            case {"problem_id": str(key), "sample": int(n), "text": str(text)} if key in by_id:
                samples[key, n] = clean(by_id[key], text, row.get("form", "continuation"))
            case _:
                raise InputError(f"{path}, line {number} is no completion of {task}", _hint(task))
    by_problem: dict[str, list[str]] = {}
    for (key, _), description in sorted(samples.items()):
        by_problem.setdefault(key, []).append(description)
    return by_problem
