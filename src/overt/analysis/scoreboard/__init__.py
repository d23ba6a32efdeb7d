"""`overt table`: several runs side by side, with what differs between them."""
