"""The dialect of each server backend."""

from overt.backends.servers.dialect import Dialect
from overt.backends.servers.llamacpp import LlamaCpp
from overt.backends.servers.ollama import Ollama
from overt.backends.servers.openai import OpenAI
from overt.backends.servers.vllm import Vllm

DIALECTS: dict[str, Dialect] = {d.name: d for d in (LlamaCpp(), Vllm(), Ollama(), OpenAI())}
