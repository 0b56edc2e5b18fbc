"""Tracks, visits and masks in clips whose faces are known."""
