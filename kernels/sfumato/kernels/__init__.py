"""Pixel kernels, each beside the reference version that defines its answer."""
