"""Read the descriptions that `humanevalexplainsynthesize` starts from."""

from collections.abc import Callable, Sequence
from pathlib import Path

from overt.errors import InputError
from overt.files import read_json_records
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
    hint = f"run {task} first, and pass its run folder or its generations file as --load_data_path"
    by_id = {problem.id: problem for problem in problems}
    by_sample: dict[str, dict[int, str]] = {}
    for position, (line, row) in enumerate(read_json_records(path)):
        match row:
            case {"task": str(other)} if other != task:
                continue
            case {"problem_id": str(key), "sample": int(n), "text": str(text)} if key in by_id:
                form = row.get("form", "continuation")
                by_sample.setdefault(key, {})[n] = clean(by_id[key], text, form)
            case [*texts] if position < len(problems) and all(type(t) is str for t in texts):
                by_sample[problems[position].id] = dict(enumerate(texts))
            case _:
                raise InputError(
                    f"{path}, line {line}: item {position + 1} is neither a completion of {task} "
                    f"nor a list of texts for one of its {len(problems)} problems",
                    hint,
                )
    if not any(by_sample.values()):
        raise InputError(f"{path} holds no description from {task}", hint)
    return {key: [texts[n] for n in sorted(texts)] for key, texts in by_sample.items()}
