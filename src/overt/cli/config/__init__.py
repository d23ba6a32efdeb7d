"""The `overt config` commands."""
