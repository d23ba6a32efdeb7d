"""`overt serve`: an endpoint that runs until it is interrupted, and its folder."""
