"""Which picture gets memory and the engine next."""
