"""The APPS benchmark."""
