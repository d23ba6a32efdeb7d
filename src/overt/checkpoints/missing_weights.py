"""Says how much of a model's weights has yet to be downloaded."""

from fnmatch import filter as matching

import huggingface_hub as hf

from overt.checkpoints.hub import hub_errors
from overt.checkpoints.model_files import ModelFiles
from overt.errors import MachineError

_WEIGHTS = ("model*.safetensors", "adapter_model.safetensors", "*_model*.bin", "*.safetensors")
"""A repository may hold its weights in several forms. The first that it has is loaded."""


def missing_weight_bytes(files: ModelFiles) -> int:
    """Add up the sizes of the weight files on the Hub that the cache lacks."""
    if files.snapshot is None:
        return 0
    names = next(filter(None, (matching(files.filenames(), form) for form in _WEIGHTS)), [])
    missing = [
        path
        for path in map(files.inside, names)
        if not isinstance(hf.try_to_load_from_cache(files.name, path, revision=files.commit), str)
    ]
    if missing and files.snapshot.outage:
        raise MachineError(
            f"the cache of {files.name} lacks {missing[0]}, and {files.snapshot.outage}",
            "run this once with the Hub in reach, or name a folder that holds the model",
        )
    urls = (hf.hf_hub_url(files.name, path, revision=files.commit) for path in missing)
    with hub_errors(files.name):
        return sum(hf.get_hf_file_metadata(url, token=files.token).size or 0 for url in urls)
