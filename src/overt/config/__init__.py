"""Generation config files: choose, load, save and migrate them."""
