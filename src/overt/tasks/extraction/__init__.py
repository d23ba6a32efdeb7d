"""Finds the code in a chat reply. Nothing here knows a benchmark."""
