"""The settings that decide how much of a benchmark is run, and where."""

from overt.config.declarations import Range, setting
from overt.config.settings import Settings


class RunSettings(Settings):
    """None of them changes a sample."""

    n_samples: int = setting(1, "Samples for each problem", Range(at_least=1), effect="extent")
    limit: int | None = setting(
        None, "Take only this many problems", Range(at_least=1), effect="extent", example=10
    )
    limit_start: int = setting(0, "Skip this many problems", Range(at_least=0), effect="extent")
    generation_only: bool = setting(False, "Generate, and run no program", effect="none")
    scheduler: str | None = setting(
        None, "The address of a Dask scheduler that does the work", effect="none"
    )
    devices: tuple[str, ...] = setting(
        (),
        "Start a local Dask cluster with a worker on each of these devices; all is every GPU",
        effect="none",
        example=["cuda:0", "cuda:1"],
        shape="a list of devices",
    )
