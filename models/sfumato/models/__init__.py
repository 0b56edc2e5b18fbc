"""The torch networks, without training logic."""
