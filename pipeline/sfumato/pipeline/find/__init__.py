"""Pictures in, faces out: search, verify and align."""
