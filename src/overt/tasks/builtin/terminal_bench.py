"""Terminal-Bench, whose tasks come from Harbor's registry."""

from overt.tasks.harbor.task import TERMINAL_BENCH, TERMINAL_BENCHES, HarborDataset


class TerminalBench(HarborDataset):
    name = TERMINAL_BENCH
    description = "Tasks for an agent in a terminal, which Harbor runs"
    licence = "Apache-2.0"
    credit = "Merrill et al. 2026, Stanford and the Laude Institute"
    versions = TERMINAL_BENCHES
    data_version = "2.1"

    @property
    def registered_as(self) -> str:
        return TERMINAL_BENCHES[str(self.data_version)]


TASKS = [TerminalBench()]
