"""The LiveCodeBench benchmark."""
