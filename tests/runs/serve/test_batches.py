"""The sessions that an endpoint keeps on a real local backend."""

from concurrent.futures import Future
from contextlib import closing

import pytest

import overt
from overt.backends.interface import Job
from overt.models.model import parts_of
from overt.records import Request
from overt.runs.endpoint.batches import Batches
from tests.support.tiny_models import tiny_llama


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny_llama(tmp_path_factory.mktemp("tiny"))
    with overt.Model.from_pretrained(folder, min_new_tokens=200, max_new_tokens=200) as model:
        yield model


@pytest.fixture
def submit(model):
    spec, backend = parts_of(model)
    generation = spec.resolve()

    def submit(name, prompt="def", on_text=None, abandoned=None):
        job = Job(generation.config, generation.decoding, on_text, has_many_callers=True)
        return batches.submit("one", job, Request("serve", name, prompt, (0,), abandoned=abandoned))

    with closing(Batches(backend, is_served=False)) as batches:
        yield submit


def test_an_abandoned_or_bad_request_leaves_its_neighbour_whole(submit):
    abandoned = Future()

    def leave(sample, _):
        if sample.problem_id == "leaves" and not abandoned.done():
            abandoned.set_result(None)

    stays = submit("stays", on_text=leave)
    leaves, bad = submit("leaves", abandoned=abandoned), submit("bad", "\ud83d")
    assert stays.result(60).completion_tokens == 200
    assert leaves.result(60).completion_tokens < 20
    assert "not valid Unicode" in str(bad.exception(60))


def test_a_fault_of_the_machine_fails_its_batch_and_the_next_request_runs(submit):
    def fail(*_):
        raise overt.MachineError("the card fell out")

    assert "the card fell out" in str(submit("first", on_text=fail).exception(60))
    assert submit("second").result(60).completion_tokens == 200
