"""Data, losses and trainers."""
