"""The `overt env` commands."""
