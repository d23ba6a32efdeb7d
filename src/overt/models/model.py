"""`Model`: a backend together with its resolved config."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Self, TypeAlias

from overt.backends.interface import Backend, Job, Learner
from overt.backends.sessions import generate
from overt.config.choosing import MODEL_DEFAULT, Choice, generation_layers
from overt.config.generation_config import GenerationConfig
from overt.errors import InputError, require_extra
from overt.messages import read_messages, read_tools
from overt.models.spec import ModelSpec, ResolvedGeneration, specify
from overt.records import Completion, Prompt, Request, SampleId, Tools
from overt.run_record import format_model
from overt.settings.base import Explanation, Settings, pick
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings, RunSettings, arguments, declared
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)

Conversation: TypeAlias = Sequence[Mapping[str, Any]]

CALL_GROUPS = (GenerationSettings, DecodeSettings)
MODEL_GROUPS = (*CALL_GROUPS, LoadSettings)

GENERATE = "generate"
"""The task of the samples that `Model.generate` makes."""


class Model:
    """A loaded model whose every setting is known. Get one from `from_pretrained`.

    model = Model.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model.generate("def add(a, b):", max_new_tokens=32)[0].text
    """

    def __init__(self, spec: ModelSpec, backend: Backend) -> None:
        self._spec = spec
        self._backend = backend
        self._on_reasoning: Callable[[SampleId, str], None] | None = None
        self._generation = spec.resolve()
        self._generation.check()

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        generation_config: Choice = MODEL_DEFAULT,
        token: str | bool | None = None,
        **settings: Any,
    ) -> Self:
        """Load a folder or a Hub model, and log every setting with its source.

        Args:
            name: A folder, a Hub id, or the model's name on a server.
            generation_config: Replaces the model's own: None for an empty one, a path, a preset,
                the name of one stored with the model, a mapping or a `GenerationConfig`.
            token: For the Hub. It is never stored.
            **settings: Any generation, decoding or loading setting, such as `temperature`; and
                `devices` for a server that Overt starts.
        """
        layer = arguments(settings, {*_taken(MODEL_GROUPS), "devices"}, "from_pretrained")
        spec = specify(name, generation_config, [layer], token)
        spec.check_devices()
        spec.resolve()  # A wrong value is reported before a framework takes seconds to import.
        model = cls(spec, spec.open())
        log.info("%s\n%s", format_model(spec.name, spec.commit), model.explain())
        model._backend.load()
        return model

    @classmethod
    def from_transformers(
        cls,
        model: Any,
        tokenizer: Any,
        *,
        generation_config: Choice = MODEL_DEFAULT,
        **settings: Any,
    ) -> Self:
        """Borrow a model that is in memory, and log every setting with its source.

        No weight is copied, so each call sees the weights as they are then, and it leaves the
        model as it was. The tokenizer and the model's generation config are read once, here.

        Args:
            model: A model of transformers that generates text, or a PEFT model of one.
            tokenizer: Its tokenizer or processor.
            generation_config: Replaces `model.generation_config`; see `from_pretrained`.
            **settings: Any generation or decoding setting, or `decoding_path`.
        """
        layer = arguments(settings, {*_taken(CALL_GROUPS), "decoding_path"}, "from_transformers")
        load = pick(LoadSettings, [layer])
        require_extra("torch", "torch", "transformers")
        from overt.backends.torch.borrowed.backend import BorrowedBackend

        backend = BorrowedBackend(model, tokenizer, load)
        chosen = tuple(generation_layers(backend.files, generation_config))
        spec = ModelSpec(backend.files.name, backend.files, load, chosen, (layer,))
        borrowed = cls(spec, backend)
        log.info("%s\n%s", format_model(spec.name, None), borrowed.explain())
        return borrowed

    @property
    def name(self) -> str:
        return self._spec.name

    @property
    def generation_config(self) -> GenerationConfig:
        """What `generate` uses. It never changes: arguments override a copy."""
        return self._generation.config

    @generation_config.setter
    def generation_config(self, _: Choice) -> None:
        raise AttributeError(
            "a Model's generation_config never changes; pass generation_config= to generate, "
            "evaluate, from_pretrained or from_transformers"
        )

    def explain(self) -> Explanation:
        """Every setting with its source: generation, decoding and loading."""
        settled = self._backend.describe(self._generation.config, self._generation.decoding)
        return Explanation({**self._generation.entries, **settled.entries})

    def generate(
        self,
        prompt: str | Conversation | Sequence[str | Conversation],
        *,
        generation_config: Choice = MODEL_DEFAULT,
        n_samples: int | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        on_text: Callable[[str], None] | None = None,
        logprobs: bool = False,
        **settings: Any,
    ) -> list[Completion]:
        """Return each prompt's completions, in the order of the prompts.

        A sample's draws depend only on its prompt, its number and `seed`.

        Args:
            prompt: A text, a conversation (messages in OpenAI's form), or a list of either.
            generation_config: Replaces the model's config for this call; see `from_pretrained`.
            n_samples: Completions for each prompt. Default: `num_return_sequences`.
            tools: Functions that the model may call, in OpenAI's form. See `tool_calls`.
            on_text: Called with each new piece of text. It needs a single prompt and sample.
            logprobs: Give each completion the log-probability of each of its `token_ids`, from
                the raw logits, before the temperature, the filters and the penalties.
            **settings: Generation and decoding settings for this call alone.
        """
        layer = arguments(settings, _taken(CALL_GROUPS), "generate")
        prompts = _prompts(prompt)
        conversation = not any(isinstance(item, str) for item in prompts)
        spec = self._spec.choosing(generation_config)
        generation = spec.resolve(layer, conversation=conversation)
        samples = tuple(range(_sample_count(generation, n_samples, settings)))
        generation.check(len(samples))
        offered = read_tools(tools)
        requests = _requests([generation.finish(p) for p in prompts], samples, offered)
        if any(map(_is_text, requests)):
            if offered:
                raise InputError("tools need a conversation", "pass messages, or chat=True")
            generation.warn_without_chat()
        if on_text and len(requests) * len(samples) != 1:
            raise InputError("on_text streams a single completion", "pass one prompt and sample")
        self._check_room(requests, generation)
        stream = (lambda _, text: on_text(text)) if on_text else None
        job = Job(generation.config, generation.decoding, stream, logprobs, self._on_reasoning)
        job = replace(job, may_continue=True)
        with closing(generate(self._backend, job, requests)) as completions:
            made = {(c.problem_id, c.sample): c for c in completions}
        return [
            made[r.problem_id, s] if _is_text(r) else self._reply(made[r.problem_id, s], job)
            for r in requests
            for s in r.samples
        ]

    def _reply(self, completion: Completion, job: Job) -> Completion:
        if isinstance(self._backend, Learner):
            completion = self._backend.revised(completion, job.decoding)
        return replace(completion, form="reply")

    def _check_room(self, requests: Sequence[Request], generation: ResolvedGeneration) -> None:
        rendered = [
            self._backend.render(r.prompt, generation.config, generation.decoding, r.tools)
            for r in requests
        ]
        unfit = [
            f"prompt {number} has {prompt.tokens} tokens"
            for number, prompt in enumerate(rendered, 1)
            if prompt.room is not None and prompt.room < 1
        ]
        if not unfit:
            return
        message = f"{'; '.join(unfit)}, which leaves no room in the context or max_length"
        if len(unfit) == len(requests):
            raise InputError(message, "shorten the prompt, or raise max_length if that is set")
        log.warning("%s; such a prompt gets an empty text that ends with `context`", message)

    def close(self) -> None:
        """Free the weights, or the connections to a server."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({self.name!r}, backend={self._spec.load.backend!r})"


def stream_reasoning(model: Model, to: Callable[[str], None]) -> None:
    """Have `model` pass on its reasoning as it comes, for `overt generate` to show."""
    model._on_reasoning = lambda _, text: to(text)


def parts_of(model: Model) -> tuple[ModelSpec, Backend]:
    """The spec and the backend of a loaded model, for a run to use."""
    return model._spec, model._backend


def _taken(groups: Iterable[type[Settings]]) -> set[str]:
    """The keywords that a method takes, and so suggests in place of a misspelt one."""
    return {*declared(groups), "generation_config"}


def _sample_count(
    generation: ResolvedGeneration, n_samples: int | None, settings: Mapping[str, Any]
) -> int:
    if n_samples is None:
        return generation.config.num_return_sequences
    if "num_return_sequences" in settings:
        raise InputError("n_samples and num_return_sequences mean the same", "pass only one")
    return RunSettings(n_samples=n_samples).n_samples


def _prompts(prompt: Any) -> list[Prompt]:
    if isinstance(prompt, str):
        return [prompt]
    if not isinstance(prompt, Sequence) or isinstance(prompt, bytes):
        raise _not_a_prompt(prompt)
    if prompt and isinstance(prompt[0], Mapping):
        return [read_messages(prompt)]
    return [item if isinstance(item, str) else read_messages(item) for item in prompt]


def _not_a_prompt(value: object) -> InputError:
    return InputError(
        f"{value!r:.80} is not a prompt",
        "pass a text, a list of {'role': ..., 'content': ...} messages, or a list of either",
    )


def _requests(
    prompts: Sequence[Prompt], samples: tuple[int, ...], tools: Tools | None
) -> list[Request]:
    """Identify each prompt by its hash, so that its seeds do not depend on its position."""
    repeats: Counter[str] = Counter()
    requests = []
    for prompt in prompts:
        digest = digest_of(prompt)
        requests.append(
            Request(GENERATE, f"{digest}/{repeats[digest]}", prompt, samples, tools=tools)
        )
        repeats[digest] += 1
    return requests


def digest_of(prompt: Prompt) -> str:
    return hashlib.sha256(repr(prompt).encode()).hexdigest()[:16]


def _is_text(request: Request) -> bool:
    return isinstance(request.prompt, str)
