"""LiveCodeBench: dated contest problems that read standard input or define a function."""

import copy
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from overt.errors import InputError
from overt.files import read_json
from overt.records import Problem, Program, Verdict
from overt.settings.groups import DIFFICULTIES
from overt.tasks.builtin.livecodebench.answers import (
    CALL,
    as_function,
    as_script,
    may_rely_on_the_mock,
    needs_a_file,
)
from overt.tasks.builtin.livecodebench.authors import authors_function, authors_script
from overt.tasks.builtin.livecodebench.failures import CaseFailure, first_failure
from overt.tasks.builtin.livecodebench.index import FileIndex, case_texts
from overt.tasks.builtin.livecodebench.private_tests import ProblemCases
from overt.tasks.builtin.livecodebench.releases import SHARDS, Shard, release_files, release_shards
from overt.tasks.builtin_task import BuiltinTask, grouped
from overt.tasks.data import DataFile, embedded_source, github
from overt.tasks.extraction.python import contest_answer
from overt.tasks.shown_tests import PicksShownTests, syntax_check

_COMMIT = "28fef95ea8c9f7a547c8329f2cd3d32b92c1fa24"
_EXAMPLES = {
    kind: DataFile(
        f"livecodebench/few-shot/{kind}.json",
        github(
            "LiveCodeBench/LiveCodeBench",
            _COMMIT,
            f"lcb_runner/prompts/few_shot_examples/generation/{kind}.json",
        ),
        sha256,
    )
    for kind, sha256 in (
        ("func", "75b50ffef185c71aa702499b015da50b03d7732195332186c759dfa0304bf1aa"),
        ("stdin", "28a3a50b79869aa9cc5cc2e3c611c8b39e1ab2d192f6b2b9ce0f6a4b014ee726"),
    )
}
# The authors list LeetCode's problems by title. Here they have their ids.
_ERRATA = {
    "several right answers, of which only one passes": (
        "3194 3221 3453 abc311_c abc326_d abc327_b abc333_e abc343_a abc343_e abc362_c arc185_c"
    ),
    "interactive": "abc337_e abc355_e",
    "wrong tests": "3308 3363 abc350_c arc189_a",
}
_ID = re.compile(r"\d+(_[A-Z]\d?)?|a[brg]c\d+_[a-z]+")
_LEAST_TIME_FACTOR = 8
"""Programs with the same limits reuse the sandbox's processes, and few have more public tests."""


class LiveCodeBench(BuiltinTask, PicksShownTests):
    licence = "MIT; the statements and tests come from LeetCode, AtCoder and Codeforces"
    credit = "Jain et al. 2024"
    version = 2
    benchmark = "livecodebench"
    max_new_tokens = 2000
    timeout = 6.0
    takes = ("start_date", "end_date", "difficulty", "grader")
    data_version = "v6"
    versions = SHARDS
    protocol = "livecodebench"

    def __init__(self, *, private: bool) -> None:
        self.private = private
        self.name = "livecodebench" if private else "livecodebench-public"
        self.description = (
            "Dated contest problems; every public and private test must pass"
            if private
            else "LiveCodeBench on its public tests alone, which gives no leaderboard score"
        )

    @property
    def _shards(self) -> list[Shard]:
        return release_shards(str(self.data_version))

    @cached_property
    def _files(self) -> dict[Shard, FileIndex]:
        """The release's files that are in the data folder, or that reach into the window."""
        settings = self.settings
        window = settings.start_date or "0", settings.end_date or "9"
        return release_files(str(self.data_version), window, settings.data_dir, self.private)

    @property
    def _unread(self) -> list[Shard]:
        return [shard for shard in self._shards if shard not in self._files]

    def preview(self) -> "LiveCodeBench":
        """Return a copy that needs no private tests, for showing a prompt."""
        preview = copy.copy(self)
        preview.private = False
        return preview

    def data_sha256(self) -> str:
        files = (self._files.get(shard, shard) for shard in self._shards)
        hashes = (file.sha256 if self.private else file.public_sha256 for file in files)
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    @cached_property
    def _release(self) -> list[Problem]:
        """All problems of its files, in the order of the authors' files of samples."""
        rows = (row for file in self._files.values() for row in file.rows)
        return sorted((Problem(row["question_id"], row) for row in rows), key=lambda p: p.id)

    def problems(self) -> Sequence[Problem]:
        return self._problems

    @cached_property
    def _problems(self) -> tuple[Problem, ...]:
        problems = tuple(p for p in self._release if self._is_chosen(p))
        if not problems:
            days = [*map(_day, self._release), *(day for s in self._unread for day in s.days)]
            raise InputError(
                f"{self.name}@{self.data_version} has no problem with {self._choice()}",
                f"its contests run from {min(days)} to {max(days)}",
            )
        return problems

    def leaves_out(self, problem_id: str) -> bool:
        """Whether the release has this problem, but the dates or the difficulty exclude it."""
        # The ids in a file that was not read are unknown, so any of the right form may be there.
        exists = problem_id in self._ids or (self._unread and _ID.fullmatch(problem_id))
        return bool(exists) and self.find(problem_id) is None

    @cached_property
    def _ids(self) -> frozenset[str]:
        return frozenset(problem.id for problem in self._release)

    def _is_chosen(self, problem: Problem) -> bool:
        settings, day = self.settings, _day(problem)
        levels = settings.difficulty
        return (settings.start_date or day) <= day <= (settings.end_date or day) and (
            not levels or problem.data["difficulty"] in levels
        )

    def _choice(self) -> str:
        settings = self.settings
        start, end, levels = settings.start_date, settings.end_date, settings.difficulty
        limits = [f"from {start}" if start else "", f"to {end}" if end else ""]
        dates = f"dates {' '.join(filter(None, limits))}" if start or end else "all dates"
        return f"{dates}, difficulty {' or '.join(levels)}" if levels else dates

    @property
    def edition(self) -> str:
        """Which set of problems this is, since the task's name leaves that open."""
        tests = "" if self.private else ", public tests only"
        return f"release {self.data_version}, {self._choice()}{tests}"

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        levels = grouped(problems, lambda problem: problem.data["difficulty"], DIFFICULTIES)
        return {
            "edition": self.edition,
            "groups": {"difficulty": levels},
            "notes": self._notes(problems),
        }

    def _notes(self, problems: Collection[Problem]) -> Sequence[str]:
        days, ids = [_day(problem) for problem in problems], {problem.id for problem in problems}
        total = len(self._release) + sum(shard.problems for shard in self._unread)
        notes = [
            f"LiveCodeBench release {self.data_version}, {self._choice()}: {len(ids):,} of the "
            f"release's {total:,} problems, with contests from {min(days)} to "
            f"{max(days)}."
        ]
        if not self.private:
            notes.append(
                "This is no leaderboard score: only the public tests ran, which the prompts show."
            )
        if other := [s.name for s, f in self._files.items() if not s.is_published(f, self.private)]:
            notes.append(
                f"The data differs from the published release in {', '.join(other)}, "
                "so this score does not compare with published ones."
            )
        if not self.private and (untested := [p.id for p in problems if not _public_cases(p)]):
            notes.append(f"No answer can pass {', '.join(untested)}, for lack of a public test.")
        errata = {why: [id for id in all.split() if id in ids] for why, all in _ERRATA.items()}
        if named := [f"{', '.join(hit)} ({why})" for why, hit in errata.items() if hit]:
            notes.append(f"The authors' errata, which stay in the score: {'; '.join(named)}.")
        return notes

    def prompt(self, problem: Problem) -> str:
        return f"{problem.data['question_content']}\n\n{problem.data['starter_code']}".strip()

    def context(self, problem: Problem) -> str:
        return ""

    def examples(self, problem: Problem) -> Sequence[Mapping[str, Any]]:
        """Return the worked examples that a template gets if the setting `examples` is unset."""
        return self._first_examples["func" if problem.data["starter_code"] else "stdin"]

    @cached_property
    def _first_examples(self) -> dict[str, list[dict[str, Any]]]:
        folder = self.settings.data_dir
        return {kind: read_json(file.locate(folder))[:1] for kind, file in _EXAMPLES.items()}

    def extract(self, problem: Problem, reply: str) -> str:
        return contest_answer(reply, _function(problem))

    def program(self, problem: Problem, code: str) -> Program:
        if not self.private:
            return self._public_program(problem, code)
        parts = self._program_parts(problem, code, "_recorded_cases")
        return Program(**parts, cases=self._all_cases[problem.id])

    def _public_program(self, problem: Problem, code: str) -> Program:
        """`code` with the tests that the prompt shows, and no others."""
        cases = _public_cases(problem)
        parts = self._program_parts(problem, code, f"lambda: ({len(cases)}, {cases!r})")
        return Program(**parts, time_factor=max(len(cases) + 1, _LEAST_TIME_FACTOR))

    def shown_program(self, problem: Problem, code: str, prompt: str) -> Program:
        has_examples = _public_cases(problem)
        return self._public_program(problem, code) if has_examples else syntax_check(code)

    def _cases(self, problem: Problem) -> Iterable[tuple[str, str]]:
        return self._all_cases[problem.id] if self.private else _public_cases(problem)

    @cached_property
    def _all_cases(self) -> dict[str, ProblemCases]:
        problems = {problem.id: problem for problem in self.problems()}
        return {
            id: ProblemCases(id, _public_cases(problems[id]), file.sha256, span, file.unpacked)
            for file in self._files.values()
            for row, span in zip(file.rows, file.spans, strict=True)
            if span and (id := row["question_id"]) in problems
        }

    def failure(self, problem: Problem, verdict: Verdict) -> CaseFailure:
        """The first case that a sample failed. `verdict` is not a pass."""
        return first_failure(verdict, self._cases(problem), bool(_function(problem)))

    def _program_parts(self, problem: Problem, code: str, cases: str) -> dict[str, Any]:
        """The fields of a `Program`. `cases` is source for the grader's argument of that name."""
        setup, as_authors = (
            embedded_source("livecodebench/grader"),
            self.settings.grader == "authors",
        )
        if function := _function(problem):
            code = (authors_function if as_authors else as_function)(code, function)
            tests = f"_grade_calls({CALL}, {cases})"
        elif as_authors:
            code, tests = authors_script(code), f"_grade_printed({CALL}, {cases})"
        else:
            reading = f"piped={not needs_a_file(code)}, try_mock={may_rely_on_the_mock(code)}"
            tests = f"_grade_script(run_script, {cases}, {reading})"
            return {"code": as_script(code), "tests": tests, "setup": setup, "script": True}
        return {"code": code, "tests": tests, "setup": setup, "entry_point": CALL}


def is_left_out(task: object, problem_id: str) -> bool:
    """Whether `task` is LiveCodeBench, and its dates or difficulty exclude the problem."""
    return isinstance(task, LiveCodeBench) and task.leaves_out(problem_id)


def _day(problem: Problem) -> str:
    return str(problem.data["contest_date"]).partition("T")[0]


def _function(problem: Problem) -> str | None:
    name: str | None = json.loads(problem.data["metadata"]).get("func_name")
    return name


def _public_cases(problem: Problem) -> tuple[tuple[str, str], ...]:
    return tuple(map(case_texts, json.loads(problem.data["public_test_cases"])))


TASKS = [LiveCodeBench(private=True), LiveCodeBench(private=False)]
