"""Fills a run folder: resolve the settings, generate, judge."""
