"""The run folder: reading it, writing it, and deciding whether it can be resumed."""
