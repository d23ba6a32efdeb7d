"""The parts of `Judge` that are particular to training: its isolation, and a trainer's samples."""
