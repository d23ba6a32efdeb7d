"""The CUDA runner behind the backend, beside transformers and beside itself in other batches."""

import json
import logging
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytest.importorskip("triton")

import overt
from overt.backends.torch.cuda import check, executor, graphs, products, rowwise
from overt.backends.torch.cuda.path import CudaPath, ModelTraits
from overt.backends.torch.paths import FAST_MODEL_TYPES
from tests.backends.torch.test_architectures import FAST, GPT_SHAPE
from tests.support.decoding import Oracle, make_job, open_torch, tokens_of
from tests.support.jobs import run_job
from tests.support.tiny_models import tiny_decoder, tiny_llama, tiny_model

heavy = pytest.mark.skipif(
    not (os.environ.get("OVERT_TEST_HEAVY") or torch.cuda.is_available()),
    reason="needs OVERT_TEST_HEAVY=1",
)
SMALL = {"num_hidden_layers": 1, "num_key_value_heads": 1, "num_attention_heads": 2}
PROMPTS = ["x =", "import os\n" * 2 + "def", "import os\nimp"]
SAMPLING = {"samples": 2, "temperature": 1.0, "max_new_tokens": 3, "eos_token_id": []}


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def facts(backend):
    job = make_job([])
    return backend.describe(job.config, job.decoding).entries


def warnings_in(caplog):
    """Overt's own, as transformers also warns about CUDA."""
    ours = [record for record in caplog.records if record.name.startswith("overt")]
    return [record.getMessage() for record in ours if record.levelno >= logging.WARNING]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("small"), **SMALL)


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(executor, "MOST_SLOTS", 1024)


@pytest.fixture
def backend(folder, device, half):
    backend = open_torch(folder, device=str(device), precision=name_of(half))
    yield backend
    backend.close()


@heavy
def test_a_run_records_its_kernels_and_writes_the_same_in_any_batch(
    folder, device, half, overt_cli, tmp_path
):
    def run(name, *flags, samples=3):
        result = overt_cli(
            *("run", "--model", folder, "--tasks", "starter", "--limit", 1, "--generation_only"),
            *("--n_samples", samples, "--temperature", 0.8, "--top_p", 0.9, "--max_new_tokens", 3),
            *(
                "--device",
                device,
                "--precision",
                name_of(half),
                "--output",
                tmp_path / name,
                *flags,
            ),
        )
        assert result.code == 0 and "warning" not in result.err, result.err
        stored = overt.Run(tmp_path / name)
        return stored.record.settings_of("starter"), {
            c.sample: c.text for c in stored.completions()
        }

    settings, texts = run("usual")
    assert settings["batch_invariant"].value is True
    assert "checked" in settings["batch_invariant"].note
    assert "Triton" in settings["kernels"].value and settings["gpu"].value
    assert len(set(texts.values())) > 1
    run("resumed", samples=1)
    assert run("resumed", "--batch_size", 1, "--share_rows", "false")[1] == texts


def test_float32_writes_what_transformers_writes(folder, device):
    backend, settings = open_torch(folder, device=str(device)), {"max_new_tokens": 4}
    assert tokens_of(backend, PROMPTS, **settings) == Oracle(folder).tokens(PROMPTS, **settings)
    assert "Triton" in facts(backend)["kernels"].value


def test_a_conversation_reuses_the_cache_and_writes_the_same(folder, device, half, monkeypatch):
    computed, run = [], executor.Executor.run
    monkeypatch.setattr(
        executor.Executor, "run", lambda *a: computed.append(len(a[1].tokens)) or run(*a)
    )
    settings = {"device": str(device), "precision": name_of(half), "max_new_tokens": 2}
    with overt.Model.from_pretrained(folder, eos_token_id=[], **settings) as model:
        model.generate(PROMPTS[1])
        computed.clear()
        reply = model.generate(PROMPTS[1] + " f(", logprobs=True)
        assert computed[0] <= 3
        assert reply == model.generate(PROMPTS[1] + " f(", logprobs=True, share_rows=False)


def test_jobs_that_compete_for_the_cache_or_run_out_of_memory_lose_nothing(
    backend, monkeypatch, caplog
):
    expected, shared = tokens_of(backend, PROMPTS, **SAMPLING), backend._cuda.shared
    # A suspended job holds the only page that is left.
    shared.free_pages = shared.free_pages[:1]
    suspended = run_job(backend, make_job(PROMPTS[:1], **SAMPLING))
    plain = executor.Executor.run
    others = []

    def run_beside_another_job(self, *args):
        monkeypatch.setattr(executor.Executor, "run", plain)
        logits = plain(self, *args)
        others.extend(tokens_of(backend, PROMPTS[2:] * 3, **SAMPLING)[4:])
        return logits

    monkeypatch.setattr(executor.Executor, "run", run_beside_another_job)
    assert sorted(list(c.token_ids) for c in suspended) == sorted(expected[:2])
    assert others == expected[4:]
    assert any("changes no sample" in message for message in warnings_in(caplog))
    assert len(shared.free_pages) == 1 and not shared.runners


@heavy
def test_a_small_cache_and_a_failed_prefill_change_no_sample(backend, monkeypatch, caplog):
    settings = {**SAMPLING, "max_new_tokens": 8, "repetition_penalty": 1.2}
    expected, plain, steps = tokens_of(backend, PROMPTS, **settings), executor.Executor.run, []

    def fail_once(self, step, *args):
        steps.append(step.cache_size)
        if len(steps) == 2:
            raise torch.OutOfMemoryError
        return plain(self, step, *args)

    backend._cuda.shared.slots = 34
    monkeypatch.setattr(executor.Executor, "run", fail_once)
    assert tokens_of(backend, PROMPTS, **settings) == expected
    assert 32 < max(steps) <= 34 and "changes no sample" in warnings_in(caplog)[0]


@heavy
def test_threads_share_one_model(backend, device):
    # Sampling launches a kernel outside the model's lock, and the interpreter is not thread-safe.
    settings = SAMPLING if device.type == "cuda" else {"max_new_tokens": 3, "eos_token_id": []}
    expected = tokens_of(backend, PROMPTS, **settings)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: tokens_of(backend, PROMPTS, **settings), range(3))
        assert list(results) == [expected] * 3


@heavy
def test_a_borrowed_model_is_left_as_it_was_and_its_new_weights_are_used(folder, device):
    oracle = Oracle(folder, device_map=str(device))
    model, layer = oracle.model, oracle.model.model.layers[0].self_attn
    before = [set(vars(module)) for module in model.modules()], layer.k_proj.weight.data_ptr()
    borrowed = overt.Model.from_transformers(model, oracle.tokenizer, decoding_path="fast")

    def ours():
        return list(borrowed.generate("x =", max_new_tokens=3)[0].token_ids)

    first = ours()
    assert before == ([set(vars(m)) for m in model.modules()], layer.k_proj.weight.data_ptr())
    layer.v_proj = torch.nn.Linear(32, 16, device=device)
    ids = oracle.encode("x =").to(device)
    assert first != ours() == model.generate(ids, max_new_tokens=3)[0, ids.shape[1] :].tolist()
    assert "Triton" in borrowed.explain()["kernels"].value


def test_a_borrowed_model_takes_the_general_path_by_default(folder, device, monkeypatch):
    monkeypatch.delattr(executor, "Executor")
    oracle = Oracle(folder, device_map=str(device))
    model = overt.Model.from_transformers(oracle.model, oracle.tokenizer)
    ids = oracle.encode("x =").to(device)
    expected = oracle.model.generate(ids, max_new_tokens=3)[0, ids.shape[1] :].tolist()
    assert list(model.generate("x =", max_new_tokens=3)[0].token_ids) == expected
    assert model.explain()["kernels"].value == "torch"


def test_closing_frees_the_cache_even_if_a_traceback_holds_the_executor(backend, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    backend.load()
    cache = weakref.ref(next(iter(backend._cuda.shared.executor._cache.values()))[0])
    monkeypatch.setattr(executor.Executor, "_launch", interrupt)
    with pytest.raises(KeyboardInterrupt) as held:
        tokens_of(backend, PROMPTS)
    backend.close()
    assert held.tb and cache() is None


def without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    return "a missing Triton"


def with_a_compile_error(monkeypatch):
    def fail(*_):
        raise RuntimeError("ptxas failed")

    monkeypatch.setattr(products, "_chosen", {})
    monkeypatch.setattr(products, "tiled_product", fail)
    return "ptxas failed"


def with_wrong_logits(monkeypatch):
    monkeypatch.setattr(executor, "store", lambda k, v, cache, _: [c.zero_() for c in cache])
    return "its logits are not transformers'"


def with_a_wrong_softmax(monkeypatch):
    monkeypatch.setattr(check, "total_weight", lambda *call: rowwise.total_weight(*call) * 1.01)
    return "its softmax is not torch's"


@pytest.mark.parametrize(
    "fault",
    [
        without_triton,
        with_a_compile_error,
        pytest.param(with_wrong_logits, marks=heavy),
        pytest.param(with_a_wrong_softmax, marks=heavy),
    ],
)
def test_a_failure_leads_to_the_general_path_with_a_warning(backend, fault, monkeypatch, caplog):
    cause = fault(monkeypatch)
    assert len(tokens_of(backend, ["x ="], max_new_tokens=2, eos_token_id=[])[0]) == 2
    found = facts(backend)
    assert (found["decoding_path"].value, found["kernels"].value) == ("general", "torch")
    assert found["batch_invariant"].value is False
    assert cause in found["decoding_path"].note and cause in warnings_in(caplog)[-1]


@heavy
def test_a_failed_capture_and_a_sum_that_follows_the_batch_are_both_reported(
    backend, monkeypatch, caplog
):
    def fail(*_):
        raise RuntimeError("capture failed")

    mean, smallest = rowwise.mean, executor.SIZES[0]
    monkeypatch.setattr(graphs.Graphs, "run", fail)
    monkeypatch.setattr(rowwise, "mean", lambda x: mean(x) * (1 + 0.02 * (x.shape[1] > smallest)))
    backend.load()
    found = facts(backend)
    assert (found["decoding_path"].value, found["batch_invariant"].value) == ("fast", False)
    assert "unfused" in found["kernels"].value
    failed, varies = warnings_in(caplog)
    assert "capture failed" in failed and "batching can change a text" in varies


@pytest.mark.parametrize("kind", [pytest.param(k, marks=heavy) for k in sorted(FAST_MODEL_TYPES)])
def test_each_architecture_passes_the_check_at_the_first_try(kind, device, half, tmp_path, caplog):
    keys = {**FAST.get(kind, {}), "initializer_range": 0.1}
    if kind.startswith(("gpt2", "gpt_bigcode")):
        path = tiny_model(tmp_path, kind, **{**GPT_SHAPE, **keys})
    else:
        path = tiny_decoder(tmp_path, kind, **keys)
    options = {"attn_implementation": "eager"} if kind == "gemma2" else {}  # As the loader does.
    model = Oracle(path, dtype=half, device_map=str(device), **options).model.requires_grad_(False)
    experts = any("expert" in name or "moe" in name for name, _ in model.named_parameters())
    cuda = CudaPath(str(device), name_of(half), ModelTraits(experts, False, False, context=1024))
    cuda.start(model, threading.RLock())
    assert not [m for m in warnings_in(caplog) if "CUDA" in m or "batching" in m]
    assert cuda.shared and (experts or cuda.checked.value)
    cuda.stop()


@heavy
def test_the_doctor_says_that_the_kernels_run(device, overt_cli):
    found = {
        row["name"]: row for row in json.loads(overt_cli("doctor", "bash", "--json").out)["gpu"]
    }
    assert found["kernels:0"]["ok"] and "batch-invariant" in found["kernels:0"]["detail"]
