"""Released names of what is now in `sfumato.evaluation`."""
