"""Chooses, checks and opens a backend by name. No ML framework is imported until one is opened."""

import os
from collections.abc import Sequence
from typing import Any

from overt.backends.interface import Backend
from overt.backends.servers.dialect import dialect_of, example_call
from overt.backends.servers.extra_body import mark_extra_body, merged
from overt.backends.support import (
    KERAS,
    TORCH,
    TORCH_BEAMS,
    SupportRules,
    applied,
    mark,
    refuse_unsupported,
)
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, require_extra
from overt.settings.addressing import hide_query, is_loopback
from overt.settings.base import Settings, layers_of, resolve
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, Layer, as_json, as_public_object
from overt.settings.loading import SERVERS, STARTED, LoadSettings


def settle_backend(settings: LoadSettings) -> LoadSettings:
    """Ask a server which backend it needs, if none is named, and choose the key that it gets.

    A server may claim to be anything. So a backend's usual variable is read only if the user named
    that backend, or if the address is its provider's or, for a self-hosted one, this machine's.
    """
    if settings.base_url is None:
        return settings
    base_url, is_named = settings.base_url, settings.explain()["backend"].source != "default"
    if not is_named:
        from overt.backends.servers.recognition import recognise

        recognised = Layer("server", "recognised", {"backend": recognise(base_url, settings)})
        settings = resolve(LoadSettings, [*layers_of(settings), recognised])
    dialect = dialect_of(settings.backend)
    at_home = dialect.is_own_host(base_url) if dialect.own_host else is_loopback(base_url)
    may_have_key = settings.api_key_env is None and (is_named or at_home)
    if may_have_key and os.environ.get(dialect.key_env, "").strip():
        usual = Layer("environment", dialect.key_env, {"api_key_env": dialect.key_env})
        settings = resolve(LoadSettings, [*layers_of(settings), usual])
    return settings


def open_backend(
    model: str, files: ModelFiles | None, settings: LoadSettings, devices: Sequence[str] = ()
) -> Backend:
    """The backend that `settings` names. It reads no weights, and starts or asks no server.

    A server that Overt starts is split over `devices`.
    """
    refuse_unsupported(settings.backend, check_support(settings.backend, settings))
    if settings.starts_server:
        from overt.backends.launch.backend import StartedBackend
        from overt.backends.launch.planning import plan_command

        return StartedBackend(plan_command(model, files, settings, devices), files, settings)
    if settings.is_served:
        from overt.backends.servers.backend import ServerBackend

        if settings.base_url is None:
            raise InputError(
                f"the {settings.backend} backend needs the address of a server, and has no default",
                f"start a server with {model}, and pass its address as --base_url",
            )
        return ServerBackend(dialect_of(settings.backend), model, files, settings)
    assert files is not None, "only a server can do without the model's files"
    if settings.backend == "torch":
        require_extra("torch", "torch", "transformers")
        from overt.backends.torch.backend import TorchBackend

        return TorchBackend(files, settings)
    require_extra(settings.backend, settings.backend, "keras", "keras_hub", "transformers")
    from overt.backends.keras.backend import KerasBackend

    return KerasBackend(files, settings)


def rules_of(backend: str, *, beams: bool = False) -> SupportRules:
    """The settings that `backend` lists, with `beams` in a beam search. Others are unsupported."""
    if backend in STARTED:
        return {**dialect_of(backend).rules, **applied("server_args peft_model trust_remote_code")}
    if backend in SERVERS:
        return dialect_of(backend).rules
    return {"torch": TORCH_BEAMS if beams else TORCH, "jax": KERAS, "tensorflow": KERAS}[backend]


def check_support(backend: str, *groups: Settings) -> dict[str, Entry]:
    """The entries of the load, generation and decoding `groups`, marked with their support."""
    beams = any(isinstance(group, GenerationSettings) and group.num_beams > 1 for group in groups)
    entries = mark(rules_of(backend, beams=beams), *groups)
    config = next((group for group in groups if isinstance(group, GenerationSettings)), None)
    decoding = next((group for group in groups if isinstance(group, DecodeSettings)), None)
    if backend in SERVERS and config and decoding and decoding.extra_body:
        load = next((group for group in groups if isinstance(group, LoadSettings)), LoadSettings())
        call = example_call("<model>", config, decoding, load)
        entries |= mark_extra_body(dialect_of(backend), call, entries)
    return entries


def example_request(
    model: str, settings: LoadSettings, config: GenerationSettings, decoding: DecodeSettings
) -> dict[str, Any] | None:
    """The request for the first sample of a prompt, or None if the backend is no server."""
    if not settings.is_served:
        return None
    dialect = dialect_of(settings.backend)
    route, body = dialect.request(
        example_call(settings.served_model_name or model, config, decoding, settings)
    )
    address = hide_query(settings.base_url or "")
    url = dialect.root(address) + route + "".join(address.partition("?")[1:])
    extra = as_public_object(decoding.extra_body)
    return {"method": "POST", "url": url, "body": as_json(merged(body, extra))}
