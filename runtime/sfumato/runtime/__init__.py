"""The bundle format and the back ends that run it."""
