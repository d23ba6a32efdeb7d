"""What the Keras backend cannot do. Imports no framework."""

from overt.settings.layers import show
from overt.settings.loading import LoadSettings
from overt.settings.resolution import Fault, raise_faults

UNSUPPORTED = {
    "num_beams": "it has no beam search",
    "guidance_scale": "it has no classifier-free guidance",
}
"""Generation settings that must keep their neutral value, with the reason."""


def check_load_settings(settings: LoadSettings) -> None:
    """Raise for the load settings that only PyTorch can honour."""
    asked = {
        # The Hub token is used to find the files, so it holds on every backend.
        "automodel_kwargs": bool(settings.automodel_kwargs.keys() - {"token"}),
        "peft_model": settings.peft_model is not None,
        "modeltype": settings.modeltype == "seq2seq",
    }
    entries = settings.explain()
    raise_faults(
        [
            Fault(
                f"{name} is {show(entry.value)}, which the {settings.backend} backend cannot apply",
                entry.origin or "an argument",
                "remove it, or pass --backend torch",
            )
            for name, entry in entries.items()
            if asked.get(name)
        ]
    )
