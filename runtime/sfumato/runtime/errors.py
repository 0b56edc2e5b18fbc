"""Faults of a bundle or a back end."""


class BundleError(Exception):
    """A bundle is missing, damaged or of a format that this version cannot read."""


class BackendError(Exception):
    """A back end cannot start, or is in a state from which it cannot recover."""


class ModelError(Exception):
    """One run of a network failed. The back end is still usable."""
