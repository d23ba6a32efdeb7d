"""`overt serve`: an OpenAI-compatible endpoint over any backend, which records every exchange."""
