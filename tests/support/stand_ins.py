"""Loopback servers that record requests, and answer as the servers and hosted APIs do.

Each fills an omitted field with a value of its own, as the real one does, and hands the result to a
`writer`, which stands for the model.
"""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

MODEL = "served"
CONTEXT = 256


@dataclass
class Seen:
    route: str
    body: dict | None
    headers: dict
    query: str = ""
    client_port: int = 0


@dataclass
class Answer:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Chunked:
    """An answer in HTTP chunks, each sent when `chunks` gives it."""

    chunks: Iterable[bytes]


HANG_UP = Answer(None)


def refusal(status, message, **headers):
    return Answer({"error": {"message": message}}, status, headers)


def events(*chunks):
    """A stream of server-sent events."""
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def _text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class Parrot:
    """A writer whose tokens are characters, and which always writes the same text."""

    def __init__(self, text="\n    return a + b\n"):
        self.text = text

    def encode(self, prompt):
        text = prompt if isinstance(prompt, str) else "".join(map(_text_of, prompt))
        return [ord(character) for character in text]

    def decode(self, tokens, skip_special_tokens=False):
        return "".join(map(chr, tokens))

    def write(self, tokens, **sampling):
        yield from self.encode(self.text)


class StandIn:
    """Use it in a `with` block. `intercept(seen)` may answer a generating request in its place."""

    key_header, key_form = "Authorization", "Bearer {}"

    def __init__(self, writer=None, key=None):
        self.writer, self.key = writer or Parrot(), key
        self.seen = []
        self.intercept = lambda seen: None
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    @property
    def bodies(self):
        """Of the requests that asked for a text."""
        return [seen.body for seen in self.seen if seen.route in self.generating]

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._http.stand_in = None
        self._http.shutdown()
        self._http.server_close()

    def answer(self, seen):
        self.seen.append(seen)
        locked = self.key and seen.route != "/version"
        if locked and seen.headers.get(self.key_header) != self.key_form.format(self.key):
            return refusal(401, f"wrong key: {seen.headers.get('Authorization')}")
        if seen.body and seen.body.get("model") != MODEL:
            return refusal(404, f"the model {seen.body.get('model')} does not exist")
        if seen.route in self.generating:
            answer = self.intercept(seen)
            if answer:
                return answer
            answer = self.generate(seen.body)
            streams = seen.body.get("stream") and answer.status == 200
            return Answer(self.streamed(answer.body, seen.body)) if streams else answer
        told = self.tell(seen.route, seen.body)
        return refusal(404, "Not Found") if told is None else Answer(told)

    def run(self, prompt, budget, stops, stop_ids=(), skip_special_tokens=True, **sampling):
        """The text, its count of tokens, and what ended it: a stop, an id, `eos` or `length`."""
        tokens, text = [], ""
        for token in self.writer.write(prompt, **sampling):
            if token in stop_ids:
                return text, len(tokens), token
            tokens.append(token)
            text = self.writer.decode(tokens, skip_special_tokens)
            if stop := next((stop for stop in stops if stop in text), None):
                return text[: text.index(stop)], len(tokens), stop
            if len(tokens) == budget:
                return text, len(tokens), "length"
        return text, len(tokens), "eos"

    def tokens_of(self, body):
        return self.writer.encode(body.get("messages") or body["prompt"])


class OpenAIStandIn(StandIn):
    generating = ("/v1/completions", "/v1/chat/completions")

    def tell(self, route, body):
        return {"data": [{"id": MODEL, "owned_by": "system"}]} if route == "/v1/models" else None

    def generate(self, body):
        taken = "model prompt messages max_tokens max_completion_tokens seed stop temperature top_p"
        taken += " presence_penalty frequency_penalty n stream stream_options reasoning_effort"
        taken += " tools tool_choice parallel_tool_calls"
        if unknown := body.keys() - set(taken.split()):
            return refusal(400, f"Unrecognized request argument supplied: {unknown}")
        return self.complete(
            body, temperature=body.get("temperature", 1), top_p=body.get("top_p", 1)
        )

    def complete(self, body, **options):
        if len(body.get("stop", [])) > 4:
            return refusal(400, "array too long: at most 4")
        prompt = self.tokens_of(body)
        budget = body.get("max_completion_tokens") or body.get("max_tokens", 16)
        if len(prompt) + budget > CONTEXT:
            return refusal(400, f"This model's maximum context length is {CONTEXT} tokens")
        stops, seed = body.get("stop", []), body.get("seed")
        text, count, end = self.run(prompt, budget, stops, seed=seed, **options)
        choice = {"message": {"content": text}} if "messages" in body else {"text": text}
        choice["finish_reason"] = "length" if end == "length" else "stop"
        usage = {"prompt_tokens": len(prompt), "completion_tokens": count}
        return Answer({"choices": [choice | self.more_of(end)], "usage": usage})

    def more_of(self, end):
        return {}

    def streamed(self, answer, body):
        [choice] = answer["choices"]
        text = choice.pop("text") if "text" in choice else choice.pop("message")["content"]
        pieces = [{"text": c} if "prompt" in body else {"delta": {"content": c}} for c in text]
        chunks = [{"choices": [piece | {"finish_reason": None}]} for piece in pieces]
        chunks.append({"choices": [choice]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": answer["usage"]})
        return events(*chunks) + "data: [DONE]\n\n"


class VllmStandIn(OpenAIStandIn):
    def tell(self, route, body):
        if route == "/v1/models":
            row = {"id": MODEL, "owned_by": "vllm", "root": "org/weights", "max_model_len": CONTEXT}
            return {"data": [row]}
        if route == "/tokenize":
            tokens = self.tokens_of(body)
            return {"tokens": tokens, "count": len(tokens), "max_model_len": CONTEXT}
        if route == "/detokenize":
            return {"prompt": self.writer.decode(body["tokens"])}
        return {"version": "0.11.0"} if route == "/version" else None

    def generate(self, body):
        from_the_models_file = {
            "temperature": 0.7,
            "top_k": 20,
            "top_p": 0.8,
            "min_p": 0.1,
            "repetition_penalty": 1.5,
        }
        return self.complete(
            body,
            stop_ids=body.get("stop_token_ids", []),
            skip_special_tokens=body.get("skip_special_tokens", True),
            **{name: body.get(name, value) for name, value in from_the_models_file.items()},
        )

    def more_of(self, end):
        return {"stop_reason": None if end in ("eos", "length") else end}


class SglangStandIn(VllmStandIn):
    def tell(self, route, body):
        if route == "/v1/models":
            return {"data": [{"id": MODEL, "owned_by": "sglang", "max_model_len": CONTEXT + 1}]}
        if route == "/detokenize":
            return {
                "text": self.writer.decode(body["tokens"], body.get("skip_special_tokens", True))
            }
        if route == "/server_info":
            return {"version": "1.0.1", "model_path": "org/weights", "api_key": "never stored"}
        return super().tell(route, body) if route == "/tokenize" else None

    def more_of(self, end):
        return {"matched_stop": {"eos": 0, "length": None}.get(end, end)}


class AnthropicStandIn(StandIn):
    generating = ("/v1/messages",)
    key_header, key_form = "x-api-key", "{}"
    thought = "Add them."

    def tell(self, route, body):
        return None

    def generate(self, body):
        taken = "model messages system max_tokens temperature top_k top_p stream thinking tools"
        if unknown := body.keys() - {
            *taken.split(),
            "tool_choice",
            "output_config",
            "stop_sequences",
        }:
            return refusal(400, f"{unknown.pop()}: Extra inputs are not permitted")
        if "anthropic-version" not in self.seen[-1].headers:
            return refusal(400, "anthropic-version: header is required")
        if any(turn["role"] == "system" for turn in body["messages"]):
            return refusal(400, 'messages: Unexpected role "system"')
        if {"temperature", "top_p"} <= body.keys():
            return refusal(400, "`temperature` and `top_p` cannot both be specified for this model")
        thinks = body.get("thinking", {}).get("type") == "enabled"
        if thinks and body.get("temperature", 1) != 1:
            return refusal(400, "`temperature` may only be set to 1 when thinking is enabled")
        prompt = self.tokens_of(body)
        text, count, end = self.run(prompt, body["max_tokens"], [])
        blocks = [{"type": "thinking", "thinking": self.thought, "signature": "x"}] * thinks
        return Answer(
            {
                "model": MODEL,
                "content": [*blocks, {"type": "text", "text": text}],
                "stop_reason": "max_tokens" if end == "length" else "end_turn",
                "usage": {"input_tokens": len(prompt), "output_tokens": count},
            }
        )

    def streamed(self, answer, body):
        usage = answer["usage"]
        start = answer | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        chunks = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, block in enumerate(answer["content"]):
            kind, at = block["type"], {"index": index}
            chunks.append(
                {"type": "content_block_start", **at, "content_block": block | {kind: ""}}
            )
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in block[kind]]
            chunks += [{"type": "content_block_delta", **at, "delta": delta} for delta in deltas]
        ending = {
            "delta": {"stop_reason": answer["stop_reason"]},
            "usage": usage | {"input_tokens": None},
        }
        chunks += [{"type": "message_delta", **ending}, {"type": "message_stop"}]
        return "".join(f"event: {chunk['type']}\n{events(chunk)}" for chunk in chunks)


class ResponsesStandIn(StandIn):
    """It answers only through `intercept`."""

    generating = ("/v1/responses",)

    def tell(self, route, body):
        return None


class OllamaStandIn(StandIn):
    generating = ("/api/generate", "/api/chat")
    version, family, capabilities = "0.15.1", "llama", ("completion",)
    parameters = ""

    def tell(self, route, body):
        return {
            "/v1/models": {"data": [{"id": MODEL, "owned_by": "library"}]},
            "/api/version": {"version": self.version},
            "/api/show": {
                "details": {"family": self.family, "quantization_level": "Q4_K_M"},
                "capabilities": self.capabilities,
                "parameters": self.parameters,
            },
        }.get(route)

    def generate(self, body):
        if "prompt" in body and not body.get("raw"):
            body = {**body, "messages": [{"role": "user", "content": body["prompt"]}]}
        prompt = self.tokens_of(body)
        if len(prompt) >= CONTEXT:
            if body.get("truncate") is False:
                return Answer({"error": "the input length exceeds the context length"}, 400)
            prompt = prompt[-CONTEXT // 2 :]
        own = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0, "seed": None}
        options = {"repeat_penalty": 1.1, "stop": ["e"], **own, **body["options"]}
        text, count, end = self.run(
            prompt,
            min(options["num_predict"], CONTEXT - len(prompt)),
            options["stop"],
            skip_special_tokens=False,
            repetition_penalty=options["repeat_penalty"],
            **{name: options[name] for name in own},
        )
        told = {"response": text} if "prompt" in body else {"message": {"content": text}}
        counts = {"prompt_eval_count": len(prompt), "eval_count": count}
        reason = "length" if end == "length" else "stop"
        return Answer({**told, "done": True, "done_reason": reason, **counts})

    def streamed(self, answer, body):
        def part(text):
            return {"response": text} if "prompt" in body else {"message": {"content": text}}

        text = answer.get("response") or answer["message"]["content"]
        lines = [*(part(piece) | {"done": False} for piece in text), answer | part("")]
        return "".join(json.dumps(line) + "\n" for line in lines)


STAND_INS = {
    "vllm": VllmStandIn,
    "sglang": SglangStandIn,
    "ollama": OllamaStandIn,
    "openai": OpenAIStandIn,
}
"""Those that continue plain text."""
CHAT_STAND_INS = STAND_INS | {"anthropic": AnthropicStandIn}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """A client that has given up is no fault of the test."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, _, query = self.path.partition("?")
        body = json.loads(raw) if raw else None
        seen = Seen(route, body, dict(self.headers), query, self.client_address[1])
        stand_in = self.server.stand_in
        answer = stand_in.answer(seen) if stand_in else HANG_UP
        if answer is HANG_UP:
            self.close_connection = True
            return
        if isinstance(answer, Chunked):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for chunk in chain(answer.chunks, [b""]):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            return
        payload = (
            answer.body if isinstance(answer.body, str) else json.dumps(answer.body)
        ).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(payload), **answer.headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST

    def log_message(self, *_):
        pass
