"""The agent's HTTP port: the camera wall, /healthz and /metrics."""
