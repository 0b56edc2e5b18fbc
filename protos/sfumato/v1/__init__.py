"""Version 1 of the gRPC contract. `python protos/generate.py` writes the stubs from the .proto."""
