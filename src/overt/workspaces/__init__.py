"""Writable copies of container images, in which commands run."""
