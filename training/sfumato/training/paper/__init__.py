"""Training at the papers' sizes and settings."""
