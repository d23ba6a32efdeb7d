"""GSM8K and GSM-Hard in the PAL protocol: the model writes a program that returns the answer."""

from collections.abc import Iterable
from typing import Any

from overt.records import Form, Problem, Program
from overt.tasks.data import DataFile, PinnedTask, github

# The eight few-shot examples of the PAL prompt (Gao et al. 2022, Apache-2.0).
# Each paragraph is a question, then the body of its solution.
_EXAMPLES = """\
Olivia has $23. She bought five bagels for $3 each. How much money does she have left?
money_initial = 23
bagels = 5
bagel_cost = 3
money_spent = bagels * bagel_cost
money_left = money_initial - money_spent
result = money_left
return result

Michael had 58 golf balls. On tuesday, he lost 23 golf balls. On wednesday, he lost 2 more. How \
many golf balls did he have at the end of wednesday?
golf_balls_initial = 58
golf_balls_lost_tuesday = 23
golf_balls_lost_wednesday = 2
golf_balls_left = golf_balls_initial - golf_balls_lost_tuesday - golf_balls_lost_wednesday
result = golf_balls_left
return result

There were nine computers in the server room. Five more computers were installed each day, from \
monday to thursday. How many computers are now in the server room?
computers_initial = 9
computers_per_day = 5
num_days = 4  # 4 days between monday and thursday
computers_added = computers_per_day * num_days
computers_total = computers_initial + computers_added
result = computers_total
return result

Shawn has five toys. For Christmas, he got two toys each from his mom and dad. How many toys does \
he have now?
toys_initial = 5
mom_toys = 2
dad_toys = 2
total_received = mom_toys + dad_toys
total_toys = toys_initial + total_received
result = total_toys
return result

Jason had 20 lollipops. He gave Denny some lollipops. Now Jason has 12 lollipops. How many \
lollipops did Jason give to Denny?
jason_lollipops_initial = 20
jason_lollipops_after = 12
denny_lollipops = jason_lollipops_initial - jason_lollipops_after
result = denny_lollipops
return result

Leah had 32 chocolates and her sister had 42. If they ate 35, how many pieces do they have left \
in total?
leah_chocolates = 32
sister_chocolates = 42
total_chocolates = leah_chocolates + sister_chocolates
chocolates_eaten = 35
chocolates_left = total_chocolates - chocolates_eaten
result = chocolates_left
return result

If there are 3 cars in the parking lot and 2 more cars arrive, how many cars are in the parking lot?
cars_initial = 3
cars_arrived = 2
total_cars = cars_initial + cars_arrived
result = total_cars
return result

There are 15 trees in the grove. Grove workers will plant trees in the grove today. After they \
are done, there will be 21 trees. How many trees did the grove workers plant today?
trees_initial = 15
trees_after = 21
trees_added = trees_after - trees_initial
result = trees_added
return result
"""

_QUESTION = "Q: {}\n\n# solution in Python:\n\n\n"

# A value counts if it prints as a number. Rounding lets 18, 18.0 and 17.9999999999 vote together.
_TESTS = """\
value = solution()
number = float(str(value))
assert abs(number) < float("inf"), f"the program returned {{number}}"
report_answer(repr(round(number, 6) + 0.0).removesuffix(".0"))
assert abs(number - {target!r}) < 1e-3, f"the program returned {{value}}, not {target!r}"
"""


def _format_example(example: str) -> str:
    question, *lines = example.splitlines()
    body = "\n".join(f"    {line}" for line in (f'"""{question}"""', *lines))
    return f"{_QUESTION.format(question)}def solution():\n{body}" + "\n" * 6


class Gsm8k(PinnedTask):
    benchmark = "gsm8k"
    description = "Arithmetic word problems, solved by a program"
    licence = "MIT"
    credit = "Cobbe et al. 2021, OpenAI; prompt by Gao et al. 2022"
    stop_strings = ("\n\n\n",)
    question_field = "question"
    data = DataFile(
        "gsm8k/test.jsonl",
        github(
            "openai/grade-school-math",
            "3101c7d5072418e28b9008a6636bde82a006892c",
            "grade_school_math/data/test.jsonl",
        ),
        "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
    )

    def __init__(self, majority_voting: bool) -> None:
        self.name = f"pal-{self.benchmark}-{'majority_voting' if majority_voting else 'greedy'}"
        if majority_voting:
            self.metric = "majority"
            self.description += "; the samples vote"

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        return (Problem(str(number), row) for number, row in enumerate(rows))

    def prompt(self, problem: Problem) -> str:
        examples = "".join(map(_format_example, _EXAMPLES.split("\n\n")))
        return examples + _QUESTION.format(problem.data[self.question_field])

    def instruction(self, problem: Problem) -> str:
        return (
            "Answer the last question as the examples do, with a Python function `solution()` "
            f"that returns the number, in a markdown code block.\n\n{self.prompt(problem).strip()}"
        )

    def context(self, problem: Problem) -> str:
        return ""

    def entry_point(self, problem: Problem) -> str:
        return "solution"

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form == "continuation":
            # The protocol ends a program where the model starts a question of its own.
            return text.strip().partition("\nQ:")[0]
        return super().code(problem, text, form)

    def target(self, problem: Problem) -> float:
        return int(problem.data["answer"].rpartition("#### ")[2].replace(",", ""))

    def program(self, problem: Problem, code: str) -> Program:
        return Program(code, _TESTS.format(target=self.target(problem)), entry_point="solution")

    def reference(self, problem: Problem) -> str:
        """GSM8K gives its solutions in words, so this only returns their result."""
        return f"def solution():\n    return {self.target(problem)}\n"


class GsmHard(Gsm8k):
    benchmark = "gsmhard"
    description = "GSM8K with large numbers, solved by a program"
    licence = "Apache-2.0"
    credit = "Gao et al. 2022"
    question_field = "input"
    data = DataFile(
        "gsm-hard/gsmhardv2.jsonl",
        github(
            "reasoning-machines/pal",
            "f81ca2a9777f002f98a6b4d0f10b61bd5c8feb02",
            "datasets/gsmhardv2.jsonl",
        ),
        "2032b0188a49ac0ec38cbe1e695e7d62d6dddc44bbb64f920728aca710e9ddef",
    )

    def target(self, problem: Problem) -> float:
        return float(problem.data["target"])

    def reference(self, problem: Problem) -> str:
        return str(problem.data["code"])


TASKS = [kind(voting) for kind in (Gsm8k, GsmHard) for voting in (False, True)]
