"""`overt generate`."""

import argparse
import json
import sys
from collections.abc import Sequence

from overt.cli import options
from overt.errors import InputError
from overt.models.model import MODEL_GROUPS, Model, stream_reasoning
from overt.reasoning.completions import ran_out_reasoning
from overt.records import Completion
from overt.settings.groups import RunSettings

_JSON_FIELDS = ("sample", "text", "finish_reason", "prompt_tokens", "completion_tokens")
_REASONING_FIELDS = ("reasoning", "reasoning_tokens")

EXAMPLES = (
    'overt generate --model MODEL "def add(a, b):" --max_new_tokens 32',
    "overt generate --model MODEL --chat --temperature 0.8 < question.txt",
)
COMMON = (
    *("chat", "system_prompt", "max_new_tokens", "temperature", "top_p"),
    *("n_samples", "seed", "base_url"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", metavar="PROMPT", help="Left out or -, stdin is read")
    parser.add_argument(
        "--model", required=True, help="A folder, a Hub id, or a model's name on a server"
    )
    parser.add_argument("--json", action="store_true", help="Print each completion as a JSON line")
    options.add_config_option(parser)
    options.add_settings(parser, MODEL_GROUPS)
    options.add_settings(parser, [RunSettings], ["n_samples", "devices"])


def run(args: argparse.Namespace) -> None:
    prompt = _stdin() if args.text in (None, "-") else args.text
    settings = options.typed_settings(args)
    n_samples = settings.pop("n_samples", None)
    choice = args.generation_config
    with Model.from_pretrained(args.model, generation_config=choice, **settings) as model:
        count = n_samples or model.generation_config.num_return_sequences
        streamed = sys.stdout.isatty() and count == 1 and not args.json
        screen = _Screen()
        if streamed:
            stream_reasoning(model, screen.reasoning)
        on_text = screen.answer if streamed else None
        completions = model.generate(prompt, n_samples=n_samples, on_text=on_text)
    if streamed:
        screen.finish(completions[0])
    elif args.json:
        for completion in completions:
            reasoned = completion.reasoning is not None or completion.reasoning_tokens
            names = _JSON_FIELDS + (_REASONING_FIELDS if reasoned else ())
            print(json.dumps({name: getattr(completion, name) for name in names}))
    else:
        _print_texts(completions)
    if any(map(ran_out_reasoning, completions)):
        print(
            "The model was still reasoning at the token limit, and gave no answer. "
            "Raise --max_new_tokens, or pass --thinking_budget.",
            file=sys.stderr,
        )
    elif blocked := next(filter(None, (reply.block_reason for reply in completions)), None):
        print(f"The provider blocked the reply: {blocked}", file=sys.stderr)
    elif any(completion.finish_reason in ("length", "context") for completion in completions):
        print("The text was cut off at the token limit.", file=sys.stderr)


class _Screen:
    """Shows one reply as it comes: the reasoning on standard error, the answer on the output."""

    def __init__(self) -> None:
        self._reasoned = self._answered = False

    def reasoning(self, piece: str) -> None:
        heading = "" if self._reasoned else "Reasoning:\n"
        print(heading + piece, end="", file=sys.stderr, flush=True)
        self._reasoned = True

    def answer(self, piece: str) -> None:
        if self._reasoned and not self._answered:
            print("\n", file=sys.stderr, flush=True)
        print(piece, end="", flush=True)
        self._answered = True

    def finish(self, completion: Completion) -> None:
        print(flush=True)
        if not self._reasoned:  # Some backends give the reasoning only at the end.
            _print_reasoning(completion)


def _print_reasoning(completion: Completion) -> None:
    if completion.reasoning:
        print(f"Reasoning:\n{completion.reasoning}\n", file=sys.stderr, flush=True)


def _stdin() -> str:
    if sys.stdin.isatty():
        print("Type the prompt, then Ctrl-D.", file=sys.stderr)
    data = sys.stdin.buffer.read()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"the prompt on stdin is not text: {error}", "save it as UTF-8") from None
    if not text:
        raise InputError("no prompt was given", "pass it as an argument, or on stdin")
    return text


def _print_texts(completions: Sequence[Completion]) -> None:
    for completion in completions:
        if len(completions) > 1:
            print(f"--- sample {completion.sample} ---", flush=True)
        _print_reasoning(completion)
        print(completion.text, flush=True)
