"""What runs in Harbor's own Python, as the package `overt_harbor`. It imports nothing of Overt."""
