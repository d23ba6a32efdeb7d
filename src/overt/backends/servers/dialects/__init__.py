"""One module for each kind of server. `backends/servers/dialect.py` has what they share."""
