"""A model and its settings, fully resolved before any weights are read."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from overt.backends.chat.files import added_tokens, read_template, turn_end_ids
from overt.backends.chat.settings import may_reason
from overt.backends.interface import Backend
from overt.backends.registry import check_support, open_backend, settle_backend
from overt.backends.servers.dialect import dialect_of
from overt.backends.support import refuse_unsupported
from overt.checkpoints.gguf_file import open_gguf
from overt.checkpoints.model_files import ModelFiles, open_model_files
from overt.checkpoints.weight_formats import starts_as_gguf
from overt.config.choosing import MODEL_DEFAULT, Choice, generation_layers
from overt.config.file_format import accept, shipped_layer
from overt.config.generation_config import GenerationConfig
from overt.config.stored import TEMPLATE_KWARGS
from overt.errors import ConfigError, InputError, OvertError
from overt.records import Message, Prompt
from overt.run_record import ModelRecord
from overt.settings.agent import AgentSettings
from overt.settings.base import declarations, pick
from overt.settings.generation import REASONING_BUDGET, ROOM_TO_REASON, GenerationSettings
from overt.settings.groups import DecodeSettings, RunSettings
from overt.settings.layers import Entry, Layer, in_order
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)

TURN_END = "with the end of a chat turn"
"""The origin of end tokens that go beyond those of the model's generation config."""
_CHAT_ONLY = ("system_prompt", "chat_template", "template_date", "keep_reasoning")
_PROMPT_TEXTS = ("prompt_template", "prefill", "prefix")
_NEED_CHAT = ("chat_template_kwargs", "reasoning_effort", "thinking_budget")


@dataclass(frozen=True)
class ResolvedGeneration:
    """The three groups of settings that decide what one call of a backend writes."""

    load: LoadSettings
    config: GenerationConfig
    decoding: DecodeSettings
    entries: Mapping[str, Entry]
    """All three groups' values, each marked with whether the backend supports it."""

    def check(self, count: int = 1) -> None:
        """Refuse unless the backend honours these settings and can give `count` samples."""
        refuse_unsupported(self.load.backend, self.entries)
        beams = self.config.num_beams
        if 1 < beams < count:
            raise InputError(
                f"n_samples is {count}, but {beams} beams give at most {beams} results",
                f"pass --num_beams {count}, or ask for fewer samples",
            )
        if count > 1 and beams == 1 and not self.config.do_sample:
            log.warning(
                "decoding is greedy, so all %d samples of a prompt are the same; "
                "pass a temperature to sample",
                count,
            )

    def warn_without_chat(self) -> list[str]:
        """Warn of the settings that a plain text prompt does not use, and return their names.

        Those that steer a model's reasoning are refused.
        """
        if self.decoding.chat:
            return []
        set_names = {name for name, value in vars(self.decoding).items() if value not in (None, {})}
        if refused := next((name for name in _NEED_CHAT if name in set_names), None):
            raise ConfigError(
                f"{refused} has no effect on a plain text prompt"
                f"\n  set by: {self.decoding.explain()[refused].where}",
                "pass --chat, or remove it",
            )
        unused = [name for name in _CHAT_ONLY if name in set_names]
        for name in unused:
            log.warning("%s has no effect on a plain text prompt; pass --chat to apply it", name)
        return unused

    def finish(self, prompt: Prompt) -> Prompt:
        """Apply the prefix, the system prompt and `keep_reasoning`.

        With `chat`, a text becomes a conversation.
        """
        prefix, system = self.config.prefix, self.decoding.system_prompt
        if isinstance(prompt, str):
            if not self.decoding.chat:
                return prefix + prompt
            prompt = (Message("user", prompt),)
        turns = list(prompt)
        if self.decoding.keep_reasoning is False:
            turns = [replace(turn, reasoning=None, signed_reasoning=None) for turn in turns]
        first = next((i for i, turn in enumerate(turns) if turn.role == "user"), None)
        if first is not None:
            turns[first] = replace(turns[first], content=prefix + turns[first].content)
        if system is not None:
            if turns[0].role == "system":
                raise InputError(
                    "system_prompt is set, but the conversation has a system message of its own",
                    "remove one of them",
                )
            turns.insert(0, Message("system", system))
        return tuple(turns)


@dataclass(frozen=True)
class ModelSpec:
    """Which model, how it is loaded, and the layers of its other settings."""

    name: str
    files: ModelFiles | None
    load: LoadSettings
    config_layers: tuple[Layer, ...]
    """The layers of the model's files and of the chosen generation config."""
    user_layers: tuple[Layer, ...]

    @property
    def commit(self) -> str | None:
        return self.files.commit if self.files else None

    @property
    def devices(self) -> tuple[str, ...]:
        """The cards that a started server splits the model over."""
        return pick(RunSettings, self.user_layers).devices if self.load.starts_server else ()

    @property
    def takes_prefill(self) -> bool:
        return not self.load.is_served or dialect_of(self.load.backend).takes_prefill

    @property
    def from_model(self) -> set[str]:
        """The settings that the model's own files set, as read now or as a stored run has them."""
        layers = (*self.config_layers, *self.user_layers)
        return {name for la in layers if la.source == "model" and la.used for name in la.values}

    def resolve(self, *more: Layer, conversation: bool = False) -> ResolvedGeneration:
        """Resolve the settings, with `more` layers ranked by their source.

        `conversation` says that the prompts are conversations, even if `chat` is off.
        """
        layers = self._above_config([*self.user_layers, *more])
        decoding = pick(DecodeSettings, layers)
        if decoding.chat and (ends := self._turn_end_layer(decoding)):
            layers.insert(len(self.config_layers), ends)
        if (decoding.chat or conversation) and self.may_reason([*self.user_layers, *more]):
            layers = _with_room_to_reason(layers)
        config = pick(GenerationConfig, layers)
        marked = check_support(self.load.backend, self.load, config, decoding)
        return ResolvedGeneration(self.load, config, decoding, marked)

    def may_reason(self, layers: Sequence[Layer]) -> bool:
        """False if the model's files show that it does not reason in a chat under `layers`."""
        layers = self._above_config(layers)
        decoding = pick(DecodeSettings, layers)
        prompts = [str(la.values.get(name)) for la in layers for name in _PROMPT_TEXTS]
        try:
            if self.files and (template := read_template(self.files, decoding)):
                return may_reason(template, decoding, [*added_tokens(self.files), *prompts])
        except InputError:  # A template's faults are reported where it is used.
            pass
        return self.load.is_served

    def _above_config(self, layers: Sequence[Layer]) -> list[Layer]:
        """Stack `layers` on the config's. Its template variables replace a repeated run's."""
        if _set_template_kwargs(self.config_layers):
            layers = [_without(la, [TEMPLATE_KWARGS]) if la.shipped else la for la in layers]
        return [*self.config_layers, *layers]

    def _turn_end_layer(self, decoding: DecodeSettings) -> Layer | None:
        """The model's end tokens and those that end a chat turn, if its files leave one out."""
        if self.files is None or (self.load.is_served and not self.load.starts_server):
            return None
        shipped = [la.only(["eos_token_id"]) for la in self.config_layers if la.source == "model"]
        own = pick(GenerationConfig, shipped).eos_token_id
        ids = list(dict.fromkeys([*own, *turn_end_ids(self.files, decoding)]))
        if set(ids) == set(own):
            return None
        return Layer("model", TURN_END, {"eos_token_id": ids}, shipped=True)

    def choosing(self, choice: Choice) -> "ModelSpec":
        """A copy with another generation config, in place of the old one and its overrides."""
        if choice is MODEL_DEFAULT:
            return self
        chosen = generation_layers(self.files, choice)
        group = GenerationConfig if _set_template_kwargs(chosen) else GenerationSettings
        kept = (_without(layer, declarations(group)) for layer in self.user_layers)
        return replace(self, config_layers=tuple(chosen), user_layers=tuple(kept))

    def adding(self, layers: Iterable[Layer]) -> "ModelSpec":
        return replace(self, user_layers=(*self.user_layers, *layers))

    def check_devices(self) -> None:
        """Outside a run, which can start Dask workers, only a started server takes `devices`."""
        if not pick(RunSettings, self.user_layers).devices:
            return
        if not self.load.starts_server:
            raise InputError(
                "devices splits a model over cards, but Overt starts no server for this one",
                "pass --backend vllm, sglang or llamacpp, or name one --device",
            )
        if self.load.device != "auto":
            raise InputError("device and devices both say where the model runs", "remove one")

    def open(self) -> Backend:
        return open_backend(self.name, self.files, self.load, self.devices)

    def record(self) -> ModelRecord:
        return self.files.record() if self.files else ModelRecord(name=self.name)


def _set_template_kwargs(layers: Iterable[Layer]) -> bool:
    return any(TEMPLATE_KWARGS in layer.values for layer in layers)


def _without(layer: Layer, names: Iterable[str]) -> Layer:
    return layer.only(layer.values.keys() - names)


def _with_room_to_reason(layers: list[Layer]) -> list[Layer]:
    """Put the model's own budget, or else a large one, in place of a default or a task's."""
    setters = [la for la in in_order(layers) if la.used and "max_new_tokens" in la.values]
    of_task = [la for la in setters if la.source == "task"]
    if any(la.shipped and la.source != "model" for la in setters):  # A stored run recorded it.
        return layers
    if any(la.source == "model" for la in setters):
        rest = [la.only(la.values.keys() - {"max_new_tokens"}) for la in of_task]
        unused = [replace(la.only(["max_new_tokens"]), used=False) for la in of_task]
        return [*(la for la in layers if la not in of_task), *rest, *unused]
    if len(setters) > len(of_task):
        return layers
    room = {"max_new_tokens": REASONING_BUDGET}
    return [*layers, Layer("task" if of_task else "default", ROOM_TO_REASON, room)]


def specify(
    name: str | os.PathLike[str],
    choice: Choice,
    layers: Sequence[Layer],
    token: str | bool | None = None,
) -> ModelSpec:
    """Find the model and read its config files. `layers` may hold the settings of any group."""
    name = os.fspath(name)
    load = settle_backend(pick(LoadSettings, layers))
    episodes = pick(AgentSettings, [layer.only(["max_episodes"]) for layer in layers])
    if load.is_served and episodes.explain()["max_episodes"].source != "default":
        paced = Layer("default", "one for each episode", {"max_requests": episodes.max_episodes})
        load = settle_backend(pick(LoadSettings, [paced, *layers]))
    files = _files(name, choice, load, token)
    config_layers = generation_layers(files, choice)
    if load.backend == "ollama" and load.base_url and files is None and choice is MODEL_DEFAULT:
        from overt.backends.servers.modelfile import MODELFILE, read_modelfile

        parameters = read_modelfile(load.served_model_name or name, load)
        config_layers = [accept(shipped_layer(parameters, "model", MODELFILE))]
    return ModelSpec(name, files, load, tuple(config_layers), tuple(layers))


def _files(
    name: str, choice: Choice, load: LoadSettings, token: str | bool | None
) -> ModelFiles | None:
    """Find the model's files. For a running server they give only the generation config."""
    is_hub_id = name.count("/") == 1 and ":" not in name and not name.endswith(".gguf")
    path, takes_gguf = Path(name).expanduser(), load.backend == "llamacpp"
    if load.starts_server and takes_gguf and starts_as_gguf(path):
        return open_gguf(name).with_adapter(load.peft_model)
    is_started = load.starts_server and not takes_gguf and (is_hub_id or os.path.lexists(path))
    if is_started or not load.is_served:
        files = open_model_files(name, load.revision, load.subfolder, token)
        return files.with_adapter(load.peft_model)
    if Path(name).is_dir():
        return open_model_files(name, load.revision, load.subfolder, token)
    if load.starts_server:  # It cannot start, but `config show` can still give the request.
        return None
    if not is_hub_id or choice is not MODEL_DEFAULT:
        return None
    try:
        return open_model_files(name, load.revision, load.subfolder, token)
    except OvertError as error:
        otherwise = "if only the server knows this name, pass --generation_config none"
        raise type(error)(error.message, f"{error.hint}; {otherwise}") from None
