"""How calls arrive. A transport only translates between its protocol and `Service`."""
