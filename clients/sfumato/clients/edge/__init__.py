"""What `sfumato stream` does: feed a server, show the pace, and keep what comes back."""
