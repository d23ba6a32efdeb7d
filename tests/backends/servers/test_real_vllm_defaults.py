"""What `overt config engines` says, beside what a real vLLM does. `.ci/vllm` runs these tests."""

import json
import os
import subprocess

import httpx2
import pytest

from tests.support.processes import vllm_server
from tests.support.shipped_models import CASES, base_model, engines_report, shipped

PYTHON = os.environ.get("OVERT_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason=".ci/vllm runs this test")

CONTEXT = 1024
PARAMETERS = f"""
import json, sys
from transformers import AutoTokenizer
from vllm.config import ModelConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.utils.api_utils import get_max_tokens

def parameters(folder):
    config = ModelConfig(folder, max_model_len={CONTEXT})
    defaults = config.get_diff_sampling_param()
    request = ChatCompletionRequest(messages=[dict(role="user", content="Hello")])
    chosen = request.to_sampling_params(get_max_tokens({CONTEXT}, None, 0, defaults), defaults)
    end = AutoTokenizer.from_pretrained(folder).eos_token_id
    chosen.update_from_generation_config(config.try_get_generation_config(), end)
    names = "temperature top_k top_p min_p repetition_penalty presence_penalty max_tokens".split()
    return dict({{n: getattr(chosen, n) for n in names}}, ends=sorted(chosen.all_stop_token_ids))

found = []
for folder in sys.argv[1:]:
    try:
        found.append(parameters(folder))
    except Exception as error:
        found.append(str(error))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    """Each case's folder, with vLLM's parameters for a bare chat request or its error."""
    top = tmp_path_factory.mktemp("shipped")
    base = base_model(top / "base")
    folders = [shipped(base, top / str(number), case) for number, case in enumerate(CASES)]
    done = subprocess.run([PYTHON, "-c", PARAMETERS, *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    return dict(zip(CASES, zip(folders, found, strict=True), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_vllm_takes_what_it_is_said_to(overt_cli, parameters, case):
    folder, real = parameters[case]
    said = engines_report(overt_cli, folder)["engines"]["vllm"]
    if said["strategy"] == "error":
        [refused] = [name for name, v in said["settings"].items() if v["status"] == "refused"]
        assert isinstance(real, str)
        assert refused in real
        return
    assert isinstance(real, dict), real
    values = {name: v["value"] for name, v in said["settings"].items() if v["active"]}
    assert real["max_tokens"] == (values["max_new_tokens"] or CONTEXT)
    assert real["presence_penalty"] == values.get("presence_penalty", 0)
    shared = real.keys() & values.keys()
    assert {name: real[name] for name in shared} == {name: values[name] for name in shared}
    assert (said["strategy"] == "greedy") == (real["temperature"] == 0 or real["top_k"] == 1)
    assert said["end_tokens"] == real["ends"]


def test_the_server_samples_without_do_sample_and_a_request_may_pass_the_files_length(
    overt_cli, tmp_path
):
    from tests.support.gguf import smol_folder

    folder, full_stop = tmp_path / "model", 30
    folder.mkdir()
    for file in smol_folder().iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file)
    own = {"do_sample": False, "temperature": 1.5, "max_new_tokens": 3, "eos_token_id": full_stop}
    (folder / "generation_config.json").write_text(json.dumps(own))
    said = engines_report(overt_cli, folder)["engines"]["vllm"]
    with vllm_server(PYTHON, folder, tmp_path) as url:

        def ask(route="chat/completions", **fields):
            chat = {"messages": [{"role": "user", "content": "What is a prime number?"}]}
            body = (chat if "chat" in route else {}) | fields | {"return_token_ids": True}
            answer = httpx2.post(f"{url}/v1/{route}", json=body, timeout=300, trust_env=False)
            return [choice["token_ids"] for choice in answer.json()["choices"]]

        bare, [longer] = ask(n=8, seed=0), ask(temperature=0, max_tokens=200)
        [plain] = ask("completions", prompt="1, 2, 3,", temperature=0)
    assert said["strategy"] == "sampling"
    assert len(set(map(tuple, bare))) > 1
    assert max(map(len, bare)) == said["settings"]["max_new_tokens"]["value"] < len(longer)
    assert longer[-1] == full_stop
    assert full_stop in said["end_tokens"]
    assert len(plain) == 16
