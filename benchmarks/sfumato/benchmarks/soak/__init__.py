"""A long run of overload and bad callers against a server of its own."""
