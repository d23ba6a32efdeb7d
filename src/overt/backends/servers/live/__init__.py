"""Passes on the pieces of a text while the server still writes it."""
