"""Generation beside its peers. `python -m benchmarks.generation --help` lists the parts."""
