"""Starts, confines and watches a child process."""
