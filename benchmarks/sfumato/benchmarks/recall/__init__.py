"""Which faces are hidden, and what else is altered."""
