"""Runs that are made from other runs."""
