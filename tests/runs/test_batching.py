"""Where batching can change a text, the table, a resume, a comparison and its trials say so."""

import pytest

import overt
from overt.settings.layers import Entry
from tests.support.decoding import make_job, open_torch
from tests.support.scripted import write_model, write_task
from tests.support.stored_runs import record_of, stored_run
from tests.support.tiny_models import tiny_decoder

SERVER = {"backend": "vllm", "base_url": "http://127.0.0.1:1"}
HALF = {"precision": "bfloat16"}


@pytest.fixture
def run(tmp_path, scripted, overt_cli):
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl", 2)
    return lambda name, *flags: overt_cli(
        "run", "--model", model, "--tasks", task, "--output", tmp_path / name, *flags
    )


@pytest.mark.parametrize(
    ("model_type", "settings", "holds", "why"),
    [
        ("llama", {}, True, "near tie"),
        ("llama", HALF, False, "bfloat16"),
        ("llama", {"automodel_kwargs": {"attn_implementation": "eager"}}, False, "general path"),
        ("mixtral", {}, False, "expert"),
    ],
)
def test_the_torch_backend_reports_it_before_loading(model_type, settings, holds, why, tmp_path):
    job, backend = make_job([]), open_torch(tiny_decoder(tmp_path, model_type), **settings)
    fact = backend.describe(job.config, job.decoding).entries["batch_invariant"]
    assert fact.value is holds
    assert why in fact.note


@pytest.mark.parametrize(
    ("shared", "change", "effect"),
    [
        ({}, {"batch_size": 7}, "none"),
        (HALF, {"batch_size": 7}, "text"),
        (HALF, {"share_rows": False}, "text"),
        (HALF, {"workers": 2}, "none"),
        ({"automodel_kwargs": {"load_in_8bit": True}}, {"batch_size": 7}, "text"),
        (SERVER, {"max_requests": 64}, "text"),
    ],
)
def test_a_run_without_the_fact_is_judged_by_its_settings(shared, change, effect, tmp_path):
    a = stored_run(tmp_path / "a", ["p", "f"], **shared)
    b = stored_run(tmp_path / "b", ["p", "p"], **shared, **change)
    [found] = overt.compare(a.path, b.path).tasks[0].differences
    assert (found.name, found.effect) == (*change, effect)


def test_a_checked_card_is_believed_and_another_card_is_named(tmp_path):
    def on(gpu, **settings):
        entries = record_of([], 1, **HALF, **settings).settings
        entries |= {"batch_invariant": Entry(True), "gpu": Entry(gpu)}
        return stored_run(tmp_path / gpu, ["p"], run={"settings": entries}).path

    found = overt.compare(on("H100"), on("H200", batch_size=7)).tasks[0].differences
    assert {d.name: d.effect for d in found} == {"gpu": "environment", "batch_size": "none"}
    assert "can change a text" in found[0].note


@pytest.mark.parametrize(("precision", "warns"), [("float32", False), ("bfloat16", True)])
def test_a_resume_warns_and_keeps_the_earlier_batch_size(precision, warns, run, tmp_path):
    flags = "--generation_only", "--precision", precision
    run("a", *flags, "--limit", "1", "--batch_size", "64")
    resumed = run("a", *flags, "--batch_size", "7")
    assert resumed.code == 0
    assert ("batch_size was 64, and is 7, and batching can change" in resumed.err) == warns
    assert ("made with 64" in overt.Run(tmp_path / "a").record.settings["batch_size"].note) == warns


def test_a_resume_on_another_card_warns(run, scripted):
    scripted.facts = {"gpu": "H100", "kernels": "triton"}
    run("a", "--generation_only", "--limit", "1")
    scripted.facts = {"gpu": "H200", "kernels": "triton"}
    assert 'gpu was "H100", and is "H200"; another card' in run("a", "--generation_only").err


@pytest.mark.slow
def test_attribution_tries_the_batch_size_alone(run, scripted, tmp_path):
    run("a", "--precision", "bfloat16")
    run("b", "--precision", "bfloat16", "--batch_size", "7", "--repetition_penalty", "1.2")
    scripted.jobs.clear()
    [task] = overt.compare(tmp_path / "a", tmp_path / "b", attribute=True).tasks
    assert {cause.name for cause in task.attribution.causes} == {"batch_size", "repetition_penalty"}
    tried = {(job.decoding.batch_size, job.config.repetition_penalty) for job in scripted.jobs}
    assert tried == {(7, 1.0), (None, 1.2)}
