"""How fast a server protects frames, and where the time goes."""
