"""Generation on a GPU, with a random model of a real shape."""
