"""Bytes to pixels and back: images, video and colour."""
