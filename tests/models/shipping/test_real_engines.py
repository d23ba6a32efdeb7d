"""What `overt config engines` says, beside what transformers and llama-server do."""

import re

import httpx2
import pytest

from tests.support.processes import llama_server
from tests.support.shipped_models import CASES, STOP, base_model, engines_report, shipped

FILTERS = {"Temperature": "temperature", "TopK": "top_k", "TopP": "top_p", "MinP": "min_p"}
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
PROMPT = [5, 6, 7]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_model(tmp_path_factory.mktemp("base"))


def decoding_of_transformers(folder):
    """The processors, the stopping criteria and the config that reach the loop of `generate`."""
    import torch
    from transformers import AutoModelForCausalLM

    def loop(model, input_ids, logits_processor, stopping_criteria, generation_config, **_):
        return logits_processor, stopping_criteria, generation_config

    network = AutoModelForCausalLM.from_pretrained(folder)
    return network.generate(torch.tensor([PROMPT]), custom_generate=loop)


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize("case", CASES)
def test_transformers_decodes_as_it_is_said_to(overt_cli, base, tmp_path, case):
    folder = shipped(base, tmp_path / "model", case)
    said = engines_report(overt_cli, folder)["engines"]["transformers"]
    if said["strategy"] == "error":
        [refused] = [name for name, v in said["settings"].items() if v["status"] == "refused"]
        with pytest.raises(ValueError, match=refused):
            decoding_of_transformers(folder)
        return
    processors, criteria, config = decoding_of_transformers(folder)
    applied = []
    for processor in processors:
        name = FILTERS.get(type(processor).__name__.removesuffix("LogitsWarper"))
        applied.append((name or "repetition_penalty", getattr(processor, name or "penalty")))
    values = {name: v["value"] for name, v in said["settings"].items() if v["active"]}
    chain = [name for name in ("repetition_penalty", *said["order"]) if name in values]
    assert applied == [(name, values[name]) for name in chain if values[name] != NEUTRAL[name]]
    assert said["strategy"] == ("sampling" if config.do_sample and config.top_k != 1 else "greedy")
    assert criteria.max_length == (
        values.get("max_length") or values["max_new_tokens"] + len(PROMPT)
    )
    ends = [end for stop in criteria if hasattr(stop, "eos_token_id") for end in stop.eos_token_id]
    assert said["end_tokens"] == sorted(map(int, ends))


def decoding_of_llamacpp(folder, *flags):
    """The server's defaults for a request, and its end tokens."""
    from tests.support.gguf import write_gguf

    gguf = write_gguf(folder, folder / "model.gguf", as_converter=True)
    with llama_server(gguf, folder, "--ctx-size", 256, "--verbose", *flags) as url:
        props = httpx2.get(f"{url}/props", trust_env=False).json()
    ends = re.findall(r"EOG token += (\d+)", (folder / "llama-server.log").read_text())
    return props["default_generation_settings"]["params"], sorted(set(map(int, ends)))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["legacy keys", "every filter", "top_k 0", "a sequence"])
def test_llamacpp_decodes_as_it_is_said_to(overt_cli, base, tmp_path, case):
    """The released gguf package is too old to take repetition_penalty, so that is left out."""
    folder = shipped(base, tmp_path / "model", case)
    said = engines_report(overt_cli, folder)["engines"]["llamacpp"]
    defaults, ends = decoding_of_llamacpp(folder)
    for name in FILTERS.values():
        assert said["settings"][name]["value"] == pytest.approx(defaults[name])
        assert said["settings"][name]["active"] == (name in defaults["samplers"])
    assert said["order"] == [name for name in defaults["samplers"] if name in FILTERS.values()]
    assert (defaults["n_predict"], defaults["presence_penalty"]) == (-1, 0)
    assert said["end_tokens"] == ends


@pytest.mark.slow
def test_the_advised_flag_makes_llamacpp_stop_at_another_token(overt_cli, base, tmp_path):
    folder = shipped(base, tmp_path / "model", "every filter")
    report = engines_report(overt_cli, folder)
    [flag] = re.findall(r"--override-kv [\w.=:]+", str(report["differences"]))
    before = report["engines"]["llamacpp"]["end_tokens"]
    assert decoding_of_llamacpp(folder, *flag.split())[1] == [*before, STOP]
