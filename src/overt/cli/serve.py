"""`overt serve`."""

import argparse
import os
import secrets

from overt.cli import options
from overt.errors import InputError, require_extra
from overt.models.model import MODEL_GROUPS
from overt.models.spec import specify
from overt.runs.endpoint.resolving import OF_THE_ENDPOINT
from overt.runs.pipeline.plan import new_folder
from overt.settings.groups import RunSettings, TaskSettings
from overt.settings.layers import Layer

EXAMPLES = (
    "overt serve --model MODEL --port 8000 --output runs/agent",
    "overt serve --model MODEL --backend vllm --temperature 0.6",
)
COMMON = ("backend", "base_url", "protocol", "temperature", "max_new_tokens", "keep_reasoning")

_KEY_VARIABLE = "OVERT_API_KEY"
_CLIENTS_SET_THE_PACE = Layer("default", OF_THE_ENDPOINT, {"max_requests": 256})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="A folder, a Hub id, or a model's name on a server"
    )
    parser.add_argument("--host", default="127.0.0.1", help="Where to listen (default: 127.0.0.1)")
    parser.add_argument(
        "--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)"
    )
    options.add_output_option(
        parser, "The folder that records every exchange (default: a new one under runs/)"
    )
    options.add_config_option(parser)
    options.add_settings(parser, MODEL_GROUPS)
    options.add_settings(parser, [TaskSettings], ["protocol"])
    options.add_settings(parser, [RunSettings], ["devices"])


def run(args: argparse.Namespace) -> None:
    require_extra("serve", "starlette", "uvicorn")
    from overt.runs.serve.start import serve

    own_key = os.environ.get(_KEY_VARIABLE, "").strip()
    if not (own_key.isascii() and own_key.isprintable()):
        raise InputError(f"{_KEY_VARIABLE} holds characters that no key has", "export it again")
    if not args.host.strip():
        raise InputError("host is empty", "leave it out, or pass 0.0.0.0 for every address")
    key = own_key or f"overt-{secrets.token_urlsafe(24)}"
    typed = options.typed_layer(args)
    if "num_return_sequences" in typed.values:
        raise InputError("a request counts its replies by n", "remove --num_return_sequences")

    def announce(url: str) -> None:
        print(url if own_key else f"{url}\n{_KEY_VARIABLE}={key}", flush=True)

    spec = specify(args.model, args.generation_config, [_CLIENTS_SET_THE_PACE, typed])
    spec.check_devices()
    serve(spec, args.output or new_folder(), (args.host, args.port), key, announce)
