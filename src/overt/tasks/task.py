"""`Task`: what a benchmark tells Overt. Adding a benchmark means writing one subclass."""

from abc import abstractmethod

from overt.records import Form, Problem, Program
from overt.tasks.benchmark import Benchmark, as_sent
from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.python import python_answer


class Task(Benchmark):
    """A benchmark. A subclass must define `name`, `problems`, `prompt` and `program`.

    The other members have defaults for code completion, where the prompt is the start of the
    program. Creating a task must be cheap, so read data in `problems`, not in `__init__`.

    In every method, `problem` is one of the objects that `problems` returns.
    """

    stop_strings: tuple[str, ...] = ()

    @abstractmethod
    def program(self, problem: Problem, code: str) -> Program:
        """Combine an answer with the tests that check it.

        Args:
            problem: The problem that was answered.
            code: The whole code of the answer, as the method `code` or `reference` returns it.
        """

    def context(self, problem: Problem) -> str:
        """The code that the model's text is appended to. Override it if the prompt is not code."""
        return self.prompt(problem)

    def extract(self, problem: Problem, reply: str) -> str:
        """Extract the whole code of the answer from a chat reply.

        Args:
            problem: The problem that was answered.
            reply: The model's reply after its reasoning, with any prose and code fences.
        """
        if self.language == "python":
            return python_answer(reply, self.context(problem), self.entry_point(problem))
        return pick_block(reply, self.language, self.entry_point(problem))

    def code(self, problem: Problem, text: str, form: Form) -> str:
        """Turn a sample's text into the whole code of the answer.

        Args:
            problem: The problem that was answered.
            text: The sample. The backend has already cut it at stop strings; this method does not.
            form: What `text` is: a "continuation" of the prompt as it was sent, a "completion" of
                the unstripped prompt, a whole "solution", or a chat "reply".
        """
        if form == "solution":
            return text
        if form == "reply":
            return self.extract(problem, text)
        context = self.context(problem)
        return (as_sent(self, context) if form == "continuation" else context) + text
