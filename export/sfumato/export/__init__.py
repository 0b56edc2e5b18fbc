"""From torch checkpoints to a bundle."""
