"""A worker is one engine with its calls, in the server's process or in one of its own."""
