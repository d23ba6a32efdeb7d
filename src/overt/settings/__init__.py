"""What a setting is, and which value wins. Nothing here opens a file."""
