"""The service over HTTP, and a page to try it."""
