"""Takes vLLM's and SGLang's command, and answers as much of their API as a run needs.

It prints its key and has a worker, which leaves the process group and ignores SIGTERM.
Each start is noted in the file STARTS. FAULT names what goes wrong.
"""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULT = os.environ.get("FAULT")


def flag(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        names = [flag("--served-model-name"), *["adapter"] * ("--enable-lora" in sys.argv)]
        models = {"data": [{"id": name, "max_model_len": 4096} for name in names]}
        routes = {"/health": {}, "/v1/models": models}
        self.answer(routes.get(self.path, {"version": "9.9.9"}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.answer({"count": 2, "tokens": [1, 2]})
        if self.path == "/detokenize":
            return self.answer({"prompt": "a"})
        prompts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
        if FAULT == "dies" and "def second" in prompts[0]:
            print("torch.OutOfMemoryError: CUDA out of memory\nINFO: Shutting down", flush=True)
            os._exit(3)
        scores = {"token_logprobs": [-1.0 - 1e-7 * len(prompts) * (FAULT == "varies")]}
        text = f"    return {body['model']!r}\n"
        choice = {"text": text, "finish_reason": "stop", "logprobs": scores}
        return self.answer({"choices": [choice | {"index": n} for n in range(len(prompts))]})

    def answer(self, content):
        is_allowed = self.path == "/health" or self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(200 if is_allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    key_file = flag("--config")
    KEY = json.loads(Path(key_file).read_text())["api-key"] if key_file else None
    KEY = KEY or os.environ["VLLM_API_KEY"]
    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True)
    start = {"pids": [os.getpid(), worker.pid], "argv": sys.argv, "key": KEY, "env": {**os.environ}}
    with Path(os.environ["STARTS"]).open("a") as starts:
        print(json.dumps(start), file=starts)
    print(f"INFO: arguments: {sys.argv}, api_key={KEY}", flush=True)
    if FAULT == "fails":
        print("ValueError: the KV cache is too small", *["  File x"] * 50, sep="\n")
        sys.exit("RuntimeError: the engine failed; see the root cause above")
    if FAULT == "hangs":
        time.sleep(600)
    ThreadingHTTPServer((flag("--host"), int(flag("--port"))), Handler).serve_forever()
