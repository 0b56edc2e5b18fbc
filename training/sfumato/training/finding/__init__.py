"""Training of the two networks that find faces."""
