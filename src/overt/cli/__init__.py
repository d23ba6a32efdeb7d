"""The command line: the only code that prints. One module for each command."""
