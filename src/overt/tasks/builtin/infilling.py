"""HumanEval infilling: write the span that is missing from the middle of a solution."""

from overt.errors import ConfigError
from overt.records import Form, Problem
from overt.tasks.builtin.humaneval import HumanEvalFormat
from overt.tasks.data import DataFile, PinnedTask, github
from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.python import defines, python_answer
from overt.tasks.fim_tokens import FIM_TOKENS

# For each task: the suffix of its name, what is missing, and its file's name and sha256.
_VARIANTS = (
    (
        "single-line",
        "one line",
        "SingleLineInfilling",
        "1277073e7ddce163ef68598c2bca777f688a53df99422f097e37362090f88e1f",
    ),
    (
        "multi-line",
        "some lines",
        "MultiLineInfilling",
        "2f341612eee1d35da1357a4f365e0c0b3ba6e2b62eb491e88aaefa4855af0349",
    ),
    (
        "random-span",
        "a random span",
        "RandomSpanInfilling",
        "b4f330d8a8ff97bf85d9def497dffcae4d741e506449386a877236e422e33e8d",
    ),
    (
        "random-span-light",
        "one random span",
        "RandomSpanInfillingLight",
        "1432250ecac0cb56e6f97f8faf0970419ef892a98fda7e1f5aa4c4b87209b760",
    ),
)
_COMMIT = "88062ff9859c875d04db115b698ed4b0f0395170"
_GAP = "<FILL_HERE>"


class Infilling(HumanEvalFormat, PinnedTask):
    licence = "MIT"
    credit = "Bavarian et al. 2022, OpenAI"
    strip_prompt = False
    takes = ("fim_tokens",)

    def __init__(self, variant: str, missing: str, stem: str, sha256: str) -> None:
        self.name = f"humaneval-infilling-{variant}"
        self.description = f"Fill in {missing} of each HumanEval solution"
        filename = f"HumanEval-{stem}.jsonl.gz"
        url = github("openai/human-eval-infilling", _COMMIT, f"data/{filename}")
        self.data = DataFile(f"humaneval-infilling/{filename}", url, sha256)

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        tokens = self.settings.fim_tokens
        ends = FIM_TOKENS.get(tokens, ())
        return tuple(dict.fromkeys(token for token in (*ends, *tokens) if token.strip()))

    def prompt(self, problem: Problem) -> str:
        if not self.settings.fim_tokens:
            raise ConfigError(
                f"{self.name} needs fill-in-the-middle tokens, and none were found in a tokenizer",
                "pass a --model that has them; or name them, as in --fim_tokens "
                "'<fim_prefix>,<fim_suffix>,<fim_middle>'; or, for a chat model, pass --chat",
            )
        prefix, suffix, middle = self.settings.fim_tokens
        return f"{prefix}{problem.data['prompt']}{suffix}{problem.data['suffix']}{middle}"

    def instruction(self, problem: Problem) -> str:
        gapped = self._filled(problem, _GAP).strip()
        return (
            f"Replace {_GAP} with the missing code, change nothing else, and give the whole "
            f"function in a markdown code block:\n```python\n{gapped}\n```"
        )

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form in ("continuation", "completion"):
            return self._filled(problem, text)
        return super().code(problem, text, form)

    def extract(self, problem: Problem, reply: str) -> str:
        """Accept a reply that holds the whole function, or only the missing code."""
        row = problem.data
        helpers = row["prompt"].partition(f"def {row['entry_point']}(")[0]
        answer = python_answer(reply, helpers, row["entry_point"])
        if defines(answer, row["entry_point"]):
            return answer
        middle = pick_block(reply, "python")
        whole_lines = row["prompt"].endswith("\n")
        return self._filled(problem, middle if whole_lines else middle.removesuffix("\n"))

    def reference(self, problem: Problem) -> str:
        return self._filled(problem, problem.data["canonical_solution"])

    @staticmethod
    def _filled(problem: Problem, middle: str) -> str:
        return f"{problem.data['prompt']}{middle}{problem.data['suffix']}"


TASKS = [Infilling(*variant) for variant in _VARIANTS]
