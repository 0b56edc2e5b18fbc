"""Logs and metrics. Neither holds pixels, secrets or anything else that a caller chose."""
