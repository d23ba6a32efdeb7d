"""The settings that decide how programs are run."""

from typing import Literal

from overt.config.declarations import Range, setting
from overt.config.settings import Settings


class ScoreSettings(Settings):
    """A task gives its own limits in the `task` layer."""

    timeout: float = setting(
        3.0, "Seconds of CPU time for a program", Range(above=0), effect="score"
    )
    memory_mb: int = setting(
        4096, "Megabytes of memory for a program", Range(at_least=64), effect="score"
    )
    sandbox: Literal["confined", "none"] = setting(
        "confined", "none runs generated code with all your rights", effect="score"
    )
    workers: int | None = setting(
        None,
        "Programs run at once; unset, one for each core",
        Range(at_least=1),
        effect="none",
        example=2,
    )
    share_programs: bool = setting(True, "Run identical programs once", effect="none")
