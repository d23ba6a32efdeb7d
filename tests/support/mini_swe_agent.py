"""The command line of mini-swe-agent's own batch runner, on podman and the toy image."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.images import IMAGES

RUNNER = Path(__file__).parents[2] / ".tools/clients/env/bin/mini-extra"
IMAGE = "localhost/toy"


@contextmanager
def podman_with_toy(folder):
    """Yield the variables of a podman that keeps the toy image, and all else, in `folder`."""
    folder.mkdir()
    storage = folder / "storage.conf"
    storage.write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
    )
    # By default podman asks for higher limits than a machine that is itself a container may have.
    (config := folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
    )
    env = os.environ | {"CONTAINERS_STORAGE_CONF": str(storage), "CONTAINERS_CONF": str(config)}

    def podman(*words):
        subprocess.run(["podman", *words], cwd=IMAGES, env=env, check=True, capture_output=True)

    podman("pull", "oci:toy")
    try:
        yield env
    finally:
        podman("rm", "--all", "--force", "--time", "0")
        podman("rmi", "--all", "--force")


def batch_command(task_file, url, output, env, *flags, config="swebench.yaml"):
    """Return the words and the variables that run the instances of `task_file` against `url`."""
    data = output / "data"
    data.mkdir(parents=True)
    rows = map(json.loads, task_file.read_text().splitlines())
    (data / "test.jsonl").write_text(
        "".join(json.dumps(row | {"image_name": IMAGE}) + "\n" for row in rows)
    )
    run_args = ["--rm", "--pull=never", "--network=none"]
    words = [RUNNER, "swebench", "--subset", data, "--split", "test", "--output", output]
    words += ["--model", "openai/served", "-c", config]
    words += ["-c", f"environment.executable={shutil.which('podman')}"]
    words += ["-c", f"environment.run_args={json.dumps(run_args)}", *flags]
    return list(map(str, words)), env | {
        "OPENAI_API_KEY": "unused",
        "OPENAI_BASE_URL": f"{url}/v1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # It would download a list of prices.
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(output / "hub"),
        "MSWEA_GLOBAL_CONFIG_DIR": str(output),
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
