"""One trainer for each network."""
