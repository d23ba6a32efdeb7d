"""The images that .ci/install-images makes."""

import json
from pathlib import Path

import pytest

IMAGES = Path(__file__).parents[2] / ".tools" / "images"


def image(name):
    """The reference of the image `toy` or `django`. Skips the test if it has not been made."""
    if not (IMAGES / name / "index.json").exists():
        pytest.skip("the test images are not made; see .ci/install-images")
    return f"oci:{(IMAGES / name).resolve()}"


def toy_row(**changes):
    """The toy image's one instance, in SWE-bench's format."""
    reference = image("toy")
    return json.loads((IMAGES / "toy.jsonl").read_text()) | {"image": reference} | changes
