"""HumanEvalPack: write, fix and explain HumanEval's functions, in six languages."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from overt.errors import ConfigError, InputError
from overt.records import Form, Problem, Program
from overt.tasks.builtin.humaneval import trusted_helpers
from overt.tasks.builtin.humanevalpack import languages, prompts
from overt.tasks.builtin.humanevalpack.descriptions import read_descriptions
from overt.tasks.builtin.humanevalpack.languages import PACK_LANGUAGES, PackLanguage
from overt.tasks.data import PinnedTask
from overt.tasks.extraction.blocks import normalized
from overt.tasks.extraction.other_languages import whole_program


class HumanEvalPack(PinnedTask):
    """The base class of the five scenarios. An instance is one scenario in one language."""

    licence = "MIT"
    credit = "Muennighoff et al. 2023, BigCode"
    strip_prompt = True
    max_new_tokens = 1024

    scenario: str
    summary: str
    formats: Mapping[str, str] = prompts.FORMATS
    shows_docstring: bool = False

    def __init__(self, pack: PackLanguage) -> None:
        self.pack = pack
        self.name = f"humaneval{self.scenario}-{pack.key}"
        self.description = self.summary.format(pack.title)
        self.data = pack.data
        self.language = "python" if pack.name == "python" else f"{pack.name}-humanevalpack"
        self.timeout = pack.timeout
        self.prompt_formats = tuple(self.formats)
        self.broken_references = pack.broken_prompts

    @abstractmethod
    def request(self, problem: Problem) -> tuple[str, str | None]:
        """The instruction, and the code or description that it is about."""

    def start(self, problem: Problem) -> str:
        """The beginning of the answer, which the prompt ends with."""
        if self.shows_docstring:
            return str(problem.data["prompt"])
        main = "fn main(){}\n" if self.pack.name == "rust" else ""
        return main + str(problem.data["declaration"])

    def context(self, problem: Problem) -> str:
        return str(problem.data["prompt"])

    def prompt(self, problem: Problem) -> str:
        return self._formatted(problem, self.settings.prompt or "instruct")

    def _formatted(self, problem: Problem, name: str) -> str:
        file = f"{problem.data['entry_point']}.{self.pack.extension}"
        template = self.formats[name]
        return prompts.fill_template(template, *self.request(problem), self.start(problem), file)

    def instruction(self, problem: Problem) -> str:
        if self.settings.prompt not in (None, "instruct"):
            raise ConfigError(
                f"--prompt {self.settings.prompt} and --chat each say how to frame an instruction",
                "leave out one of them",
            )
        return self._formatted(problem, "instruct")

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        own = prompts.FORMAT_STOPS.get(self.settings.prompt or "", ())
        return (*self.pack.stop_strings, *own, "<|endoftext|>")

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form != "continuation":
            return super().code(problem, text, form)
        context = self.context(problem)
        if self.settings.strip_prompt:
            context = context.rstrip()
        return context + languages.first_function(text, self.pack.name)

    def extract(self, problem: Problem, reply: str) -> str:
        if self.pack.name == "python":
            return super().extract(problem, reply)
        return whole_program(reply, self.pack.name, self.context(problem), "")

    def program(self, problem: Problem, code: str) -> Program:
        row = problem.data
        tests = languages.seeded(row["test"], self.pack.name)
        code = languages.runnable(code, self.pack.name, tests)
        if self.pack.name != "python":
            return Program(code, tests, self.language)
        setup = trusted_helpers(row["prompt"], tests, row["entry_point"])
        return Program(code, tests, entry_point=row["entry_point"], setup=setup)

    def reference(self, problem: Problem) -> str:
        return self.context(problem) + str(problem.data["canonical_solution"])


class Synthesize(HumanEvalPack):
    scenario = "synthesize"
    summary = "{} functions from an instruction"
    formats = prompts.SYNTHESIZE_FORMATS
    shows_docstring = True

    def request(self, problem: Problem) -> tuple[str, str | None]:
        return problem.data["instruction"].strip(), None


class FixFromTests(HumanEvalPack):
    scenario = "fixtests"
    summary = "Fix a {} function, given its tests"
    formats = prompts.FIX_FORMATS

    def __init__(self, pack: PackLanguage) -> None:
        super().__init__(pack)
        if not self.shows_docstring:
            self.broken_references = pack.broken_declarations

    def context(self, problem: Problem) -> str:
        return self.start(problem)

    def request(self, problem: Problem) -> tuple[str, str | None]:
        row = problem.data
        tests = "" if self.shows_docstring else "\n" + row["test"]
        buggy = self.start(problem) + row["buggy_solution"]
        return f"Fix bugs in {row['entry_point']}.", buggy + tests


class FixFromDocs(FixFromTests):
    scenario = "fixdocs"
    summary = "Fix a {} function, given its docstring"
    shows_docstring = True


class Describe(HumanEvalPack):
    """Step 1 of HumanEvalExplain: describe a function. Only `Rewrite`'s result is scored."""

    scenario = "explaindescribe"
    summary = "Describe a {} function; not scored"
    metric = "none"

    def request(self, problem: Problem) -> tuple[str, str | None]:
        row = problem.data
        return (
            "Provide a concise natural language description of the code using at most "
            f"{len(row['docstring'])} characters.",
            self.start(problem) + row["canonical_solution"],
        )

    def _formatted(self, problem: Problem, name: str) -> str:
        return prompts.fill_template(self.formats[name], *self.request(problem))

    def code(self, problem: Problem, text: str, form: Form) -> str:
        """The description: no longer than the docstring, and without lines of the solution."""
        text = normalized(text) if form == "reply" else text
        text = text.strip()[: len(problem.data["docstring"])].rstrip()
        for line in map(str.strip, problem.data["canonical_solution"].split("\n")):
            text = text.replace(line, "") if len(line) > 20 else text
        return text

    def program(self, problem: Problem, code: str) -> Program:
        raise self._not_scored()

    def reference(self, problem: Problem) -> str:
        raise self._not_scored()

    def _not_scored(self) -> InputError:
        return InputError(
            f"{self.name} makes descriptions, which no test can score",
            f"run humanevalexplainsynthesize-{self.pack.key} with them as --load_data_path",
        )


class Rewrite(HumanEvalPack):
    """Step 2 of HumanEvalExplain: write a function from a description, one problem for each."""

    scenario = "explainsynthesize"
    summary = "{} functions from a model's own descriptions"
    takes = ("load_data_path",)

    @cached_property
    def _descriptions(self) -> dict[str, list[str]]:
        if self.settings.load_data_path is None:
            return {}
        describe = Describe(self.pack)
        describe.settings = self.settings
        return read_descriptions(
            self.settings.load_data_path, describe.name, describe.problems(), describe.code
        )

    @cached_property
    def _max_descriptions(self) -> int:
        return max(map(len, self._descriptions.values()), default=1)

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        if not self._descriptions:
            return super().select(rows)
        return (
            Problem(
                f"{row['task_id']}:{number}" if self._max_descriptions > 1 else row["task_id"],
                row | {"description": description},
            )
            for row in rows
            for number, description in enumerate(self._descriptions.get(row["task_id"], ()))
        )

    def request(self, problem: Problem) -> tuple[str, str | None]:
        if "description" not in problem.data:
            raise ConfigError(
                f"{self.name} starts from descriptions, and load_data_path is not set",
                f"run humanevalexplaindescribe-{self.pack.key} first, and pass its run folder as "
                "--load_data_path",
            )
        instruction = f"Write functional code in {self.pack.title} according to the description."
        return instruction, problem.data["description"]

    def data_sha256(self) -> str:
        """Hash the descriptions too, so that a run cannot be resumed with different ones."""
        if not self._descriptions:
            return super().data_sha256()
        facts = repr((super().data_sha256(), sorted(self._descriptions.items())))
        return hashlib.sha256(facts.encode()).hexdigest()

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        """Count undescribed functions in the total, so that a score without them is partial."""
        functions = len(list(self.file.stream(self.settings.data_dir)))
        return {"total_problems": functions * self._max_descriptions}


_SCENARIOS = (Synthesize, FixFromTests, FixFromDocs, Describe, Rewrite)
TASKS = [scenario(pack) for scenario in _SCENARIOS for pack in PACK_LANGUAGES]
