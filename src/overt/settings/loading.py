"""The settings that decide which model is loaded, and how."""

import re
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

from overt.settings.addressing import check_address, check_headers, hide_headers, hide_query
from overt.settings.base import Settings
from overt.settings.declarations import Range, setting
from overt.settings.layers import Entry, as_public_object, show
from overt.settings.prices import check_prices
from overt.settings.resolution import Resolution
from overt.settings.secrets import HIDDEN
from overt.settings.server_args import ServerArgs, hide_server_args

Server: TypeAlias = Literal[
    "llamacpp", "vllm", "sglang", "ollama", "openai", "openai-responses", "anthropic"
]
"""The server backends. Each has a module of that name in `backends/servers/dialects`."""
SERVERS: tuple[str, ...] = get_args(Server)
STARTED = {"llamacpp": "llama-server", "vllm": "vllm", "sglang": "sglang"}
"""The servers that Overt starts if no `base_url` is given, each with its program."""

DTYPE_KEYS = ("dtype", "torch_dtype")
"""The keys of `automodel_kwargs` that set `precision`."""

_Precision: TypeAlias = Literal["float32", "bfloat16", "float16", "auto", "fp32", "bf16", "fp16"]
_PRECISIONS = {
    **dict.fromkeys(("float32", "fp32", "float"), "float32"),
    **dict.fromkeys(("float16", "fp16", "half"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    "auto": "auto",
}
_LOADER_SETTINGS = ("modeltype", "automodel_kwargs", "peft_model", "decoding_path")
_SERVER_SETTINGS = (
    "server_args",
    "served_model_name",
    "api_key_env",
    "max_requests",
    "max_retries",
    "request_timeout",
    "prices",
)

_server = partial(setting, topic="server")


class LoadSettings(Settings, topic="model"):
    """The settings that cannot change once the model is loaded."""

    backend: Literal["torch", "jax", "tensorflow", Server] = setting(
        "torch", "What runs the model", scopes=("backend",)
    )
    revision: str | None = setting(
        None, "The model's branch, tag or commit on the Hub", scopes=("model",)
    )
    subfolder: str = setting(
        "", "The folder inside the repository that holds the model", scopes=("model",)
    )
    precision: _Precision | None = setting(
        None,
        "The type of the weights; auto is the checkpoint's own; unset, auto, but float32 on a CPU",
        example="bfloat16",
    )
    device: str = setting(
        "auto",
        "cpu, cuda, cuda:1, mps, ...; auto takes a GPU if there is one",
        effect="none",
        scopes=("backend", "machine"),
    )
    modeltype: Literal["auto", "causal", "seq2seq"] = setting(
        "auto", "The kind of model; auto reads it from config.json", scopes=("model",)
    )
    trust_remote_code: bool = setting(
        False, "Run the Python code that comes with the model", scopes=("model", "permission")
    )
    automodel_kwargs: dict[str, Any] = setting(
        {},
        "Handed to the model's from_pretrained; a nested object is merged into the model's",
        example={"attn_config": {"attn_impl": "torch"}},
        shape="a JSON object",
        shown_as=as_public_object,
    )
    peft_model: str | None = setting(None, "A PEFT adapter to load on top: a folder or a Hub id")
    decoding_path: Literal["auto", "fast", "general"] = setting(
        "auto",
        "fast is Overt's own loop and kernels, general is transformers'; auto is fast if it can be",
        effect="none",
        scopes=("backend",),
    )
    base_url: str | None = _server(
        None,
        "The address of a running server; without one, Overt starts llamacpp, vllm or sglang",
        effect="none",
        example="http://127.0.0.1:8080",
        scopes=("backend", "machine"),
        shown_as=hide_query,
    )
    server_args: str | tuple[str, ...] = _server(
        "",
        "More arguments for a server that Overt starts; one that contradicts a setting is refused",
        example="--max-model-len 32768",
        shape="text, as a shell would take it, or a list of words",
        scopes=("backend",),
        shown_as=hide_server_args,
    )
    served_model_name: str | None = _server(
        None, "The model's name on the server, if another", scopes=("model", "backend")
    )
    api_key_env: str | None = _server(
        None,
        "The environment variable that holds the server's key",
        effect="none",
        scopes=("backend", "machine"),
    )
    extra_headers: dict[str, str] = _server(
        {},
        "Headers added to each request to a server; their values are never shown or stored",
        effect="none",
        example={"x-team": "blue"},
        shape="a JSON object of texts",
        scopes=("backend", "machine"),
        shown_as=hide_headers,
    )
    stream: bool = _server(
        False, "Ask the server for a streamed answer", effect="none", scopes=("backend",)
    )
    max_requests: int = _server(
        8,
        "Most requests in flight to a server; one that Overt starts gets what keeps it busy",
        Range(at_least=1),
        effect="none",
        scopes=("backend",),
    )
    max_retries: int = _server(
        5, "Most times that a failed request is sent again", Range(at_least=0), effect="none"
    )
    request_timeout: float = _server(
        3600.0,
        "Seconds to wait for a server's answer, or for a stream's next event",
        Range(above=0),
        effect="none",
    )
    prices: dict[str, float] = _server(
        {},
        "Dollars for a million tokens; a server's own cost comes first",
        effect="none",
        example={"input": 3, "cached_input": 0.3, "output": 15},
        shape="a JSON object of numbers",
        scopes=("model", "backend"),
    )

    @property
    def is_served(self) -> bool:
        """Whether a server holds the weights, and not this process."""
        return self.backend in SERVERS

    @property
    def starts_server(self) -> bool:
        """Whether Overt starts that server itself."""
        return self.backend in STARTED and self.base_url is None

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        resolution.respell("precision", precision_named(resolution["precision"]))
        check_address(resolution)
        check_headers(resolution)
        check_prices(resolution)
        _check_key_name(resolution)
        unchosen = resolution.rank("backend") < 0 and resolution["base_url"] is not None
        is_started = resolution["backend"] in STARTED and resolution["base_url"] is None
        _check_server_args(resolution, is_started)
        if is_started:
            _on_a_started_server(resolution)
        elif unchosen or resolution["backend"] in SERVERS:
            _on_a_server(resolution)
        else:
            _in_this_process(resolution)
            _precision_from_loader_arguments(resolution)


def precision_named(dtype: object) -> str | None:
    """The precision that a name such as `bf16`, or a dtype of torch, stands for."""
    return _PRECISIONS.get(str(dtype).removeprefix("torch."))


def _precision_from_loader_arguments(settings: Resolution) -> None:
    kwargs = settings["automodel_kwargs"]
    for key in (key for key in DTYPE_KEYS if kwargs.get(key) is not None):
        wanted = precision_named(kwargs[key])
        if wanted is None:
            settings.refuse(
                f"automodel_kwargs: {key} is {show(kwargs[key])}, which is no precision",
                ["automodel_kwargs"],
                "pass --precision float32, bfloat16, float16 or auto instead",
            )
        elif settings.entries["precision"].source == "default":
            note = f"{key} in automodel_kwargs"
            settings.derive("precision", wanted, cause="automodel_kwargs", note=note)
        elif wanted != (chosen := settings["precision"]):
            settings.refuse(
                f"automodel_kwargs sets {key} to {wanted}, but precision is {chosen}",
                ["automodel_kwargs", "precision"],
                f"remove {key} from --automodel_kwargs, and choose with --precision",
            )


def _check_key_name(settings: Resolution) -> None:
    name = settings["api_key_env"]
    if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        settings.refuse(
            "api_key_env must be the name of an environment variable, not the key",
            ["api_key_env"],
            "export MY_KEY=..., and pass --api_key_env MY_KEY",
        )


def _check_server_args(settings: Resolution, is_started: bool) -> None:
    name = "server_args"
    try:
        words = ServerArgs.of(settings[name]).words
    except ValueError as error:
        fix = "pass one text, as in --server_args '--max-model-len 32768'"
        settings.refuse(f"{name} cannot be read: {str(error).lower()}", [name], fix)
        return
    if words and not is_started:
        fix = f"remove it, or pass no --base_url, and --backend with one of {', '.join(STARTED)}"
        settings.refuse(f"{name} is set, but Overt starts no server", [name], fix)
    elif any(HIDDEN in word for word in words):
        message = f"the secrets in {name} are never stored, so they are missing"
        settings.refuse(message, [name], f"pass --{name} again")


def _on_a_started_server(settings: Resolution) -> None:
    backend = settings["backend"]
    fixes = dict.fromkeys(
        ("modeltype", "automodel_kwargs", "decoding_path"),
        "the server's own flags go into --server_args",
    )
    fixes |= dict.fromkeys(
        ("api_key_env", "extra_headers"), "for a server that is running, pass --base_url"
    )
    if backend == "llamacpp":
        fixes |= dict.fromkeys(("revision", "subfolder"), "--model names the GGUF file itself")
        if settings["precision"] != "auto" and settings.entries["precision"].source == "argument":
            fixes["precision"] = "a GGUF file has its own"
        settings.annotate("trust_remote_code", "a GGUF file holds no code", active=False)
    for name, fix in fixes.items():
        if not settings.is_neutral(name):
            message = f"{name} is set, but the {backend} server that Overt starts cannot take it"
            settings.refuse(message, [name], f"remove {name}; {fix}")
        settings.annotate(name, "Overt starts a server", active=False)


def _on_a_server(settings: Resolution) -> None:
    for name in ("precision", "device", *_LOADER_SETTINGS):
        if name == "precision":
            chosen = (
                settings[name] not in (None, "auto") and settings.entries[name].source == "argument"
            )
        else:
            chosen = not settings.is_neutral(name)
        if chosen:
            settings.refuse(
                f"{name} is {show(settings[name])}, but a server loads the model by itself",
                [name],
                f"remove {name}, and start the server that way instead",
            )
    for name in ("precision", "device"):
        settings.entries[name] = Entry(None, "server", note="the server decides")
    for name in (*_LOADER_SETTINGS, "trust_remote_code", "server_args"):
        settings.annotate(name, "the server loads the model", active=False)
    for name in ("revision", "subfolder"):
        if not settings.is_neutral(name):
            settings.annotate(name, "picks the model's config files, not the server's weights")


def _in_this_process(settings: Resolution) -> None:
    backend = settings["backend"]
    if settings["base_url"] is not None:
        if settings.rank("base_url") >= settings.rank("backend"):
            settings.refuse(
                f"base_url names a server, but the {backend} backend runs the model itself",
                ["base_url", "backend"],
                f"remove base_url, or pass --backend with one of {', '.join(SERVERS)}",
            )
        settings.derive("base_url", None, cause="backend", note=f"{backend} uses no server")
    if settings["precision"] is None:
        settings.annotate("precision", "float32 on a CPU, and the checkpoint's own on a GPU")
    for name in _SERVER_SETTINGS:
        settings.annotate(name, f"{backend} uses no server", active=False)
