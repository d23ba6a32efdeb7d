import pytest
import torch

from tests.support.decoding import Oracle, open_torch
from tests.support.tiny_models import tiny_llama


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Tiny models gain nothing from threads, and lose much when other tests hold the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def fast(llama_folder):
    return open_torch(llama_folder)


@pytest.fixture(scope="session")
def general(llama_folder):
    return open_torch(llama_folder, automodel_kwargs={"attn_implementation": "eager"})


@pytest.fixture(params=["fast", "general"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def oracle(llama_folder):
    return Oracle(llama_folder)
