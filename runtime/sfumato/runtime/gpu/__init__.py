"""What the GPU back ends share. Only the modules named for torch import it."""
