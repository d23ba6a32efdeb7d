"""Runs: the folder that stores one, the pipeline that fills it, and what reads it again."""
