"""Speed and protection quality."""
