"""JAX and TensorFlow against PyTorch. `.ci/keras` runs this once in an environment for each."""

import importlib.util
import json
import shutil
import sys

import numpy as np
import pytest

from overt.backends.keras.architectures import ARCHITECTURES
from overt.backends.keras.checkpoint import read_config, staged
from overt.backends.keras.frameworks import find_device
from overt.checkpoints.model_files import open_model_files
from overt.errors import ConfigError, InputError, MachineError
from overt.models.model import Model
from overt.settings.loading import LoadSettings
from tests.support.keras_cases import REAL_MODEL, TOKENS, outcomes
from tests.support.scripted import write_task
from tests.support.torch_side import in_torch


@pytest.fixture(scope="module", params=["jax", "tensorflow"])
def framework(request):
    for module in (request.param, "keras_hub"):
        if not importlib.util.find_spec(module):
            pytest.skip(".ci/keras runs this test")
    if "keras" in sys.modules and sys.modules["keras"].config.backend() != request.param:
        pytest.skip(f"Keras runs on another framework; pass -k {request.param}")
    return request.param


@pytest.fixture(scope="module")
def built(framework, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return folder, in_torch("tests.support.keras_cases:build", folder)


@pytest.fixture(scope="module")
def folder(built):
    return built[0]


@pytest.fixture(scope="module")
def pytorch(built):
    return built[1]


@pytest.fixture(scope="module")
def tiny(framework, folder):
    return Model.from_pretrained(folder / "qwen2", backend=framework)


@pytest.fixture(scope="module")
def real(framework):
    with Model.from_pretrained(REAL_MODEL, backend=framework) as model:
        yield model


@pytest.fixture
def failed_load(framework):
    if framework == "jax":
        pytest.skip("does not apply: JAX would compile random weights as it gives up")


@pytest.fixture
def network_of(framework):
    device = find_device(framework, "cpu")
    from overt.backends.keras.network import Network

    def load(path, dtype="float32"):
        files = open_model_files(path)
        config = read_config(files, LoadSettings(backend=framework))
        with staged(files, config) as stage:
            return Network(stage, config, dtype, device)

    return load


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_cached_logits_are_transformers(network_of, folder, model_type):
    network = network_of(folder / model_type)
    cache, found = network.prefill(TOKENS[:90]), []
    for position in range(90, len(TOKENS)):
        logits, cache = network.step([TOKENS[position]], cache, position)
        found.append(logits[0])
    expected = np.load(folder / model_type / "logits.npy")[90:]
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_the_precision_reaches_every_matrix(network_of, folder, model_type):
    weights = network_of(folder / model_type, "bfloat16")._model.weights
    assert {weight.dtype for weight in weights if weight.ndim > 1} == {"bfloat16"}


@pytest.mark.usefixtures("failed_load")
def test_a_weight_that_is_not_read_is_never_left_random(framework, folder, tiny, monkeypatch):
    converter = "keras_hub.src.utils.transformers.convert_qwen"
    monkeypatch.setattr(sys.modules[converter], "convert_weights", lambda *_: None)
    with pytest.raises(InputError, match="reads nothing into"):
        Model.from_pretrained(folder / "qwen2", backend=framework)


@pytest.mark.parametrize("call", ["real plain", "real greedy", "real sampled"])
def test_distilgpt2_writes_what_it_writes_on_pytorch(real, pytorch, call):
    assert outcomes(real, call) == pytorch[call]


@pytest.mark.parametrize(
    "batching", [{}, {"batch_size": 7}, {"batch_size": 4, "share_rows": False}], ids=str
)
def test_samples_are_pytorchs_in_any_batch(tiny, pytorch, batching):
    assert {reason for _, reason, _ in pytorch["forking"]} >= {"stop", "length"}
    assert outcomes(tiny, "forking", **batching) == pytorch["forking"]


def test_the_cache_grows_with_the_text(tiny, pytorch):
    assert outcomes(tiny, "long", batch_size=4) == pytorch["long"]


@pytest.fixture
def steps(tiny, monkeypatch):
    """The rows of each step that the network takes."""
    from overt.backends.keras.network import Network

    rows, step = [], Network.step

    def counted(self, tokens, *rest):
        rows.append(len(tokens))
        return step(self, tokens, *rest)

    monkeypatch.setattr(Network, "step", counted)
    return rows


def test_greedy_samples_take_one_row_and_one_step_for_each_token(tiny, steps):
    made = tiny.generate("def add(a, b):", n_samples=6, max_new_tokens=9, eos_token_id=[])
    assert (len(made), steps) == (6, [1] * 9)


def test_batch_size_bounds_the_rows(tiny, steps):
    made = tiny.generate(["ab", "c"], n_samples=5, temperature=9, max_new_tokens=3, batch_size=4)
    assert (len(made), max(steps)) == (10, 4)


def test_running_out_of_memory_is_the_machines_fault(tiny, monkeypatch):
    def fail(*_):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes")

    monkeypatch.setattr("overt.backends.keras.network.Network.step", fail)
    with pytest.raises(MachineError, match="--batch_size"):
        tiny.generate("x")


def test_bfloat16_shards_in_a_subfolder_load_as_float32(framework, folder, pytorch):
    assert len(list((folder / "sharded").glob("*.safetensors"))) > 1
    model = Model.from_pretrained(folder, subfolder="sharded", backend=framework)
    assert outcomes(model, "sharded") == pytorch["sharded"]


def test_auto_precision_is_the_checkpoints_own(framework, folder, pytorch):
    model = Model.from_pretrained(folder / "sharded", backend=framework, precision="auto")
    assert model.explain()["precision"].value == "bfloat16"
    first_tokens = [ids[0] for *_, ids in outcomes(model, "sharded")]
    assert first_tokens == [ids[0] for *_, ids in pytorch["sharded"]]


def test_a_run_records_the_framework(framework, folder, overt_cli, tmp_path):
    task = write_task(tmp_path / "add.jsonl", problems=2)
    flags = ["--backend", framework, "--max_new_tokens", 4, "--output", tmp_path / "run"]
    result = overt_cli("run", "--model", folder / "qwen2", "--tasks", task, *flags)
    assert result.code == 0, result.err
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["settings"]["backend"]["value"] == framework
    assert {framework, "keras", "keras-hub"} <= set(record["libraries"])
    assert len((tmp_path / "run" / "verdicts.jsonl").read_text().splitlines()) == 2


def test_beam_search_is_refused(tiny):
    with pytest.raises(ConfigError, match="no beam search"):
        tiny.generate("x", num_beams=2)


def test_a_missing_device_is_named(framework, folder):
    with pytest.raises(InputError, match=r"device is cuda:99, but .* finds only .*cpu:0"):
        Model.from_pretrained(folder / "qwen2", backend=framework, device="cuda:99")


def test_the_other_framework_needs_its_own_process(framework, tiny):
    other = "jax" if framework == "tensorflow" else "tensorflow"
    with pytest.raises(InputError, match=f"already runs on {framework}"):
        find_device(other, "auto")


@pytest.mark.usefixtures("failed_load")
@pytest.mark.parametrize("damage", ["cut", "other"])
def test_damaged_weights_are_an_error(framework, folder, tmp_path, damage):
    weights = shutil.copytree(folder / "qwen2", tmp_path / "model") / "model.safetensors"
    other = folder / "gpt2" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:999] if damage == "cut" else other.read_bytes())
    with pytest.raises(InputError, match="cannot load the weights"):
        Model.from_pretrained(weights.parent, backend=framework)
