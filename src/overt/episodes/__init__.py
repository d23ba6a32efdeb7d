"""What happens to one sample, as generators that yield what they need. They do no I/O."""
