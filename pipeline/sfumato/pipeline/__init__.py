"""Image in, protected image out."""
