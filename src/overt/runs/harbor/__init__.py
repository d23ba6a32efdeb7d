"""Runs the trials of Harbor's tasks, and reads its job folders."""
