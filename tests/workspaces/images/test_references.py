"""What a reference names, in a registry or in a local layout."""

import json

import pytest

from overt.errors import InputError, MachineError
from overt.workspaces.images.reference import parse_reference
from overt.workspaces.images.store import survey, unpacked
from tests.support.images import SmallImage

DIGEST = "sha256:" + "0" * 64
SWEBENCH = "swebench/sweb.eval.x86_64.django_1776_django-11099"


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("ubuntu", ("docker.io/library/ubuntu", "latest", None, False)),
        ("python:3.11", ("docker.io/library/python", "3.11", None, False)),
        (f"{SWEBENCH}:v1", (f"docker.io/{SWEBENCH}", "v1", None, False)),
        (
            f"registry.example.com/a/b__c:v1@{DIGEST}",
            ("registry.example.com/a/b__c", "v1", DIGEST, False),
        ),
        ("localhost/a", ("localhost/a", "latest", None, True)),
        ("127.0.0.1:5000/a", ("127.0.0.1:5000/a", "latest", None, True)),
        ("[::1]:5000/a", ("[::1]:5000/a", "latest", None, True)),
        ("10.0.0.1:5000/a", ("10.0.0.1:5000/a", "latest", None, False)),
        ("localhost.example.com/a", ("localhost.example.com/a", "latest", None, False)),
    ],
)
def test_a_reference_is_read_as_docker_reads_it(reference, parts):
    assert parse_reference(reference)[1:] == parts


@pytest.mark.parametrize(
    "reference", ["", "oci:", "Ubuntu", "a b", "--help", "a:", "a@sha256:12", "docker://a", "./a"]
)
def test_a_malformed_reference_is_bad_input_and_a_surveys_fault(reference):
    with pytest.raises(InputError, match="not an image's reference"), unpacked(reference, None, 1):
        pass
    assert "oci:PATH" in survey({reference: None}, "rootless", 1).faults[reference]


def test_a_layouts_tag_chooses_and_a_digest_outlasts_it(tmp_path):
    old, new, other = (SmallImage({"a": text}) for text in ("old", "new", "other"))
    old.write(folder := tmp_path / "layout", "v1")
    assert survey({f"oci:{folder}": None}, "rootless", 1).digests == {f"oci:{folder}": old.digest}
    moved = new.write(folder, "v1")
    second = other.write(folder, "v2")
    wanted = dict.fromkeys([moved, second, f"oci:{folder}", f"oci:{folder}:v3"])
    digests, faults = survey(wanted, "rootless", 1)
    assert digests == {moved: new.digest, second: other.digest}
    assert "has 2 images" in faults[f"oci:{folder}"]
    assert "one of v1, v2" in faults[f"oci:{folder}:v3"]
    assert survey({moved: old.digest}, "rootless", 1).digests == {moved: old.digest}


def test_a_broken_layout_is_a_fault_that_names_the_image(tmp_path):
    image = SmallImage({"a": "a"})
    changed, malformed = image.write(tmp_path / "changed"), image.write(tmp_path / "malformed")
    (tmp_path / "changed/blobs/sha256" / image.digest[7:]).write_text("{}")
    index = {"manifests": [{"digest": "sha256:../../outside", "size": 1}]}
    (tmp_path / "malformed/index.json").write_text(json.dumps(index))
    causes = {
        changed: "does not have the digest",
        malformed: "is malformed: manifests: 0: digest",
        f"oci:{tmp_path}/none": "No such file",
        SmallImage().write(tmp_path / "empty"): "holds no files",
        SmallImage({"a": "a"}, architecture="s390x").write(tmp_path / "far"): "for linux/s390x",
    }
    for reference, cause in causes.items():
        with pytest.raises(MachineError, match=cause) as fault, unpacked(reference, None, 1):
            pass
        assert reference in fault.value.message
        assert fault.value.hint
