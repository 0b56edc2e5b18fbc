"""Running cameras through a server: one for `sfumato stream`, or many for `sfumato edge`.

A `Session` is one camera. Its `Source` reads frames into a `Backlog` in memory, the client sends
them, and a `Recorder` keeps what comes back. Real frames go no further than the client.
A `Delivery` posts its visits to a webhook, and the `wall` shows its `Status` and its `Preview`.
"""
