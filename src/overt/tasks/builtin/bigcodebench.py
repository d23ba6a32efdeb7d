"""BigCodeBench: functions that combine calls to many libraries, tested by unittest classes."""

from collections.abc import Collection, Iterable
from typing import Any

from overt.records import Problem, Program
from overt.tasks.data import DataFile, github
from overt.tasks.environments.pinned import BIGCODEBENCH
from overt.tasks.environments.task import EnvironmentTask, by_id, imported_by, python_needs

_HARD = """
    13 15 17 19 34 37 82 89 92 93 99 100 101 108 120 123 124 129 139 147 161 162 177 184 187 199 208
    211 214 227 239 241 267 273 274 287 302 308 310 313 324 326 341 346 360 367 368 374 399 401 409
    417 418 424 443 445 454 458 461 477 486 492 501 502 503 509 511 513 526 528 530 532 553 560 567
    574 579 582 583 587 590 592 593 594 618 636 637 654 655 657 678 720 723 752 760 763 765 771 777
    785 800 826 845 854 857 865 870 879 897 906 914 915 916 917 928 942 945 952 955 963 964 969 971
    985 988 990 998 999 1003 1004 1006 1008 1012 1013 1015 1019 1020 1022 1039 1040 1042 1053 1057
    1077 1085 1124 1129 1137
"""
_VERSIONS = {
    "2024-06-18": DataFile(
        "bigcodebench/BigCodeBench.jsonl.gz",
        github(
            "bigcode-project/bigcodebench-annotation",
            "a3b89850db670d7302571142b881e4f85eef18e3",
            "hf_data/BigCodeBench.jsonl.gz",
        ),
        "58142744edaf6036387f8761701f1b353432b0ed33f2edec1de8a59e7431ef7a",
    )
}
_UNPASSABLE = {
    "needs the network": "101 176 314 590 1005 1006 1012",
    "opens a socket": "147 1038 1040",
}

_VARIABLES = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_IN_THE_GRADER = ("unittest", "numpy", "pandas", "matplotlib.pyplot")
"""The authors' grader has imported these before a program starts."""
_SETUP = """\
__name__ = "__test__"
import os, sys
environ = os.environ
os.chdir(__import__("tempfile").mkdtemp())
__import__("builtins").exit = __import__("builtins").quit = None
if "numpy" in sys.modules:
    sys.modules["numpy"].random.seed(0)
"""
"""What the authors' grader gives a program. The seed is added, so that verdicts repeat."""


class BigCodeBench(EnvironmentTask):
    licence = "Apache-2.0"
    credit = "Zhuo et al. 2024, BigCode"
    environment = BIGCODEBENCH
    unpassable = by_id(_UNPASSABLE, "BigCodeBench/")
    timeout = 241.0
    data_version = "2024-06-18"
    versions = _VERSIONS
    protocol = "bigcodebench"

    def __init__(self, split: str, *, hard: bool) -> None:
        self._split, self._hard = split, hard
        self.benchmark = "bigcodebench-hard" if hard else "bigcodebench"
        self.name = f"{self.benchmark}-{split}"
        source = "their docstrings" if split == "complete" else "instructions"
        which = "The 148 hardest functions" if hard else "Functions"
        self.description = f"{which} that use many libraries, from {source}"

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        hard = {f"BigCodeBench/{number}" for number in _HARD.split()}
        return super().select(row for row in rows if not self._hard or row["task_id"] in hard)

    def prompt(self, problem: Problem) -> str:
        return str(problem.data[f"{self._split}_prompt"])

    def context(self, problem: Problem) -> str:
        return str(problem.data["complete_prompt"])

    def reference(self, problem: Problem) -> str:
        return f"{self.context(problem)}\n{problem.data['canonical_solution']}"

    def program(self, problem: Problem, code: str) -> Program:
        """Calibrate the answer: the prompt's code goes first, and supplies any missing import."""
        start, tests = f"{problem.data['code_prompt']}\n    pass\n", problem.data["test"]
        heavy = imported_by(f"{start}\n{tests}", ("seaborn", "sklearn"))
        heavy = heavy or imported_by(f"{start}\n{tests}", ("scipy.stats",))
        return Program(
            start + code.removeprefix(start),  # The authors' results hold it already.
            tests,
            setup=_SETUP,
            needs=python_needs([*_IN_THE_GRADER, *heavy], _VARIABLES),
        )

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        note = (
            "The score is calibrated, as the leaderboard's is. The problems are the authors' "
            "export of 2024-06-18; their default, v0.1.4, has since edited 10 of the 1,140."
        )
        return {"notes": [note]}


TASKS = [
    BigCodeBench(split, hard=hard) for hard in (False, True) for split in ("complete", "instruct")
]
