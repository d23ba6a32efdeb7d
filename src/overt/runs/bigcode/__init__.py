"""What bigcode-evaluation-harness does, with its defaults, task names and files."""
