"""What the engines that run a published model would make of its files."""
