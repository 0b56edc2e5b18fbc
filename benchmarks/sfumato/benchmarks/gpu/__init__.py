"""`make gpu-check` and `make gpu-pack`."""
