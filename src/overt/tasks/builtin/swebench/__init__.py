"""SWE-bench: issues of real repositories, whose answers are patches."""
