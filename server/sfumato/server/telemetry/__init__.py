"""Logs, metrics and traces. None holds pixels, secrets or anything else that a caller chose."""
