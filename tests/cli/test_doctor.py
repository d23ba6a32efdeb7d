import json
import re
import shutil
from importlib import metadata

from overt.sandbox.languages import LANGUAGES
from overt.sandbox.scorer import survey
from overt.workspaces.programs import PROGRAMS, program


def test_it_shows_the_layers_a_version_and_the_extras(overt_cli):
    result = overt_cli("doctor", "bash")
    assert result.code == 0
    assert all(layer.name in result.out for layer in survey())
    assert re.search(r"bash +ok  bash \d+\.\d+", result.out)
    assert re.search(r"extras\n(.*\n)*  torch +(ok|no)", result.out)


def test_it_tries_the_default_runtime_and_installs_nothing(overt_cli, monkeypatch, tmp_path):
    def finding():
        return json.loads(overt_cli("doctor", "bash", "--json").out)["workspaces"][0]

    program("bwrap")
    assert finding()["detail"].startswith("bubblewrap 0.")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "overt env build workspace" in finding()["fix"]
    assert not PROGRAMS.folder.exists()


def test_a_missing_toolchain_gets_its_install_hint(overt_cli, monkeypatch, tmp_path):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    result = overt_cli("doctor", "--json")
    found = {row["name"]: row for row in json.loads(result.out)["toolchains"]}
    assert result.code == 0
    assert set(found) == {"python", *LANGUAGES}
    assert [name for name, row in found.items() if row["ok"]] == ["python", "bash"]
    assert found["ruby"]["fix"] == "apt install ruby ruby-test-unit"


def test_a_named_toolchain_that_is_missing_fails_the_command(overt_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = overt_cli("doctor", "go")
    assert result.code == 1
    assert "fix: apt install golang-go" in result.out


def test_a_missing_extra_gets_its_install_command(overt_cli, monkeypatch):
    requirements = ["rich", "overt-absent>=1; extra == 'dask'", "rich; extra == 'torch'"]
    monkeypatch.setattr(metadata, "requires", lambda _: requirements)
    dask, torch = json.loads(overt_cli("doctor", "bash", "--json").out)["extras"]
    assert (dask["ok"], dask["detail"]) == (False, "lacks overt-absent")
    assert "pip install '.[dask]'" in dask["fix"]
    assert (torch["ok"], torch["detail"]) == (True, f"rich {metadata.version('rich')}")


def test_a_misspelt_language_gets_a_suggestion(overt_cli):
    result = overt_cli("doctor", "rusty")
    assert result.code == 2
    assert "did you mean rust?" in result.err


def test_a_driver_without_torch_gets_the_install_command(overt_cli, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("overt.cli.doctor._version", lambda _: None)
    (card,) = json.loads(overt_cli("doctor", "python", "--json").out)["gpu"]
    assert not card["ok"] and "pip install '.[torch]'" in card["fix"]


def test_it_checks_the_interpreter_that_it_is_given(overt_cli, tmp_path):
    result = overt_cli("doctor", "python", "--python", tmp_path / "absent")
    assert result.code != 0 and "absent" in result.out + result.err
