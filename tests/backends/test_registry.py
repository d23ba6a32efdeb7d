import subprocess
import sys

import pytest

from overt.backends.registry import (
    open_backend,
)
from overt.errors import InputError
from overt.settings.loading import SERVERS, LoadSettings


@pytest.mark.parametrize("backend", SERVERS)
def test_there_is_no_default_address(backend):
    with pytest.raises(InputError, match="--base_url"):
        open_backend("m", None, LoadSettings(backend=backend))


def test_a_server_needs_no_framework():
    code = (
        "import sys, overt.backends.registry, overt.backends.servers.backend;"
        "print({'torch', 'transformers', 'keras', 'jax', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
