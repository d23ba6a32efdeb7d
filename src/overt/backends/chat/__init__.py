"""Chat templates: rendering them, and showing what they read and add. Needs no ML framework."""
