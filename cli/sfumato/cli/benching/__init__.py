"""What `sfumato bench` does with its flags, and how it prints."""
