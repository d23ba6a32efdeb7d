"""What `--tasks` means to bigcode-evaluation-harness: a pattern matches that harness's tasks."""

import fnmatch
from itertools import product

from overt.errors import InputError, some_of
from overt.tasks.registry import task_names


def _family(template: str, *choices: str) -> list[str]:
    return [template.format(*chosen) for chosen in product(*map(str.split, choices))]


HARNESS_TASKS = sorted(
    [
        *_family("apps-{}", "introductory interview competition"),
        *_family("codexglue_code_to_text-{}", "go java javascript php python python-left ruby"),
        *_family("codexglue_text_to_text-{}_en", "da lv no zh"),
        *_family(
            "ds1000-{}-{}",
            "all matplotlib numpy pandas pytorch scipy sklearn tensorflow",
            "completion insertion",
        ),
        *("humaneval", "humaneval-unstripped", "humanevalplus", "humanevalplus-unstripped"),
        *_family(
            "humaneval{}-{}",
            "explaindescribe explainsynthesize fixdocs fixtests synthesize",
            "cpp go java js python rust",
        ),
        *("instruct-humaneval", "instruct-humaneval-nocontext", "instruct_wizard_humaneval"),
        *_family(
            "multiple-{}",
            "clj cpp cs d dart elixir go hs java jl js lua ml php pl py r rb rkt rs scala sh "
            "swift ts",
        ),
        *_family("pal-{}-{}", "gsm8k gsmhard", "greedy majority_voting"),
        *_family(
            "perturbed-humaneval-{}-num_seeds_{}",
            "format func_name natgen nlaugmenter",
            "1 2 3 4 5 6 7 8 9 10",
        ),
        *("conala", "concode", "mbpp", "mbppplus", "mercury", "parity", "python_bugs"),
        *("quixbugs", "santacoder_fim", "starcoder_fim", "studenteval"),
    ]
)


def choose_tasks(patterns: str) -> list[str]:
    """The tasks that the comma-separated `patterns` select.

    A word that matches none of that harness's tasks is left for Overt's own registry.
    """
    words = [word.strip() for word in patterns.split(",") if word.strip()]
    chosen = [name for word in words for name in fnmatch.filter(HARNESS_TASKS, word) or [word]]
    lacking = set(HARNESS_TASKS) - set(task_names())
    if missing := [name for name in chosen if name in lacking]:
        rest = ",".join(name for name in chosen if name not in lacking)
        raise InputError(
            f"Overt does not have these tasks of bigcode-evaluation-harness: {some_of(missing)}",
            f"pass --tasks {rest}" if rest else "`overt tasks` lists those that it has",
        )
    return chosen
