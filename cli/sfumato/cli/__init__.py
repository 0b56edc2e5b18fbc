"""The sfumato command."""
