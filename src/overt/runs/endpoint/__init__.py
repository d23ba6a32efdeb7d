"""An OpenAI-compatible endpoint over any backend, for `overt serve` and for Harbor's agents."""
