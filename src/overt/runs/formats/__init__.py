"""Reads and writes other tools' sample files."""
