"""What `sfumato protect` does with files: find, read, protect, write and remember them."""
