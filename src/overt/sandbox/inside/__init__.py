"""The code that runs in a fork server and its children, never in Overt's own process.

Each import here makes every fork slower, so these modules use the standard library alone.
"""
