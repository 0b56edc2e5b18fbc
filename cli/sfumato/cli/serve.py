"""`sfumato serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sfumato.cli.errors import require_extra
from sfumato.runtime.backends import BACKENDS


def _flag(panel: str, text: str, default: str | bool = False) -> Any:
    """Flags default to None, so that the environment and the file can fill them in."""
    return typer.Option(help=text, show_default=default, rich_help_panel=panel)


def serve(
    listen: Annotated[str | None, _flag("Basics", "HOST:PORT for gRPC.", "127.0.0.1:50051")] = None,
    http_listen: Annotated[
        str | None, _flag("Basics", "Also serve HTTP, and a page to try it, on HOST:PORT.")
    ] = None,
    backend: Annotated[
        str | None, _flag("Basics", f"One of {', '.join(BACKENDS)}.", "auto")
    ] = None,
    bundle: Annotated[str | None, _flag("Basics", "A folder or a Hugging Face repo id.")] = None,
    threads: Annotated[int | None, _flag("Basics", "CPU threads for the networks.")] = None,
    smallest_face: Annotated[
        int | None, _flag("Basics", "Search for faces down to this many pixels (8 to 512).")
    ] = None,
    config: Annotated[Path | None, _flag("Basics", "A TOML file of these settings.")] = None,
    secret_file: Annotated[
        Path | None, _flag("Access", "Holds the secret from which looks and pseudonyms are drawn.")
    ] = None,
    token_file: Annotated[
        Path | None, _flag("Access", "Tokens, tenants and their policies. Calls then need a token.")
    ] = None,
    member_token_file: Annotated[
        Path | None, _flag("Access", "Tokens that may also choose SAN members.")
    ] = None,
    tls_cert: Annotated[Path | None, _flag("Access", "The server's PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _flag("Access", "Its PEM private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("Access", "Require client certificates signed by these PEM roots.")
    ] = None,
    http_hosts: Annotated[
        str | None, _flag("Access", "Further Host names for HTTP, such as a proxy's: a,b.")
    ] = None,
    allow_insecure: Annotated[
        bool | None, _flag("Access", "Listen beyond loopback without TLS and credentials.")
    ] = None,
    allow_members: Annotated[
        bool | None, _flag("Access", "Let every caller choose SAN members.")
    ] = None,
    allow_weak_key: Annotated[
        bool | None, _flag("Access", "Make pseudonyms with no key, or a guessable one.")
    ] = None,
    min_strength: Annotated[float | None, _flag("Access", "Refuse lower strengths.", "1")] = None,
    max_effort: Annotated[str | None, _flag("Access", "normal refuses high.", "high")] = None,
    max_image_bytes: Annotated[
        int | None, _flag("Limits", "In one image, or a raw reply.", "32 MiB")
    ] = None,
    max_pixels: Annotated[int | None, _flag("Limits", "In one image.", "80000000")] = None,
    max_faces: Annotated[int | None, _flag("Limits", "Further faces are masked.", "128")] = None,
    max_streams: Annotated[int | None, _flag("Limits", "Open at once.", "512")] = None,
    max_stills: Annotated[int | None, _flag("Limits", "In progress at once.", "256")] = None,
    memory_budget_mb: Annotated[
        int | None, _flag("Limits", "MiB for requests, pictures and unsent replies.", "1024")
    ] = None,
    max_batch: Annotated[int | None, _flag("Batching", "Pictures in a batch.", "32")] = None,
    batch_wait_ms: Annotated[
        float | None, _flag("Batching", "The longest wait for a batch to fill.", "2; 0.5 on a GPU")
    ] = None,
    batch_target_ms: Annotated[
        float | None,
        _flag("Batching", "Batches are sized to run for about this long.", "40; 4 on a GPU"),
    ] = None,
    stall_timeout_s: Annotated[
        float | None, _flag("Operation", "For an upload to arrive, or a reply to be read.", "30")
    ] = None,
    hang_timeout_s: Annotated[
        float | None, _flag("Operation", "An engine that is stuck for so long has failed.", "30")
    ] = None,
    drain_timeout_s: Annotated[
        float | None, _flag("Operation", "Time to finish accepted work on SIGTERM.", "20")
    ] = None,
    metrics_listen: Annotated[
        str | None, _flag("Operation", "Serve Prometheus metrics on HOST:PORT.")
    ] = None,
    log_level: Annotated[
        str | None, _flag("Operation", "debug, info, warning or error.", "info")
    ] = None,
    workers: Annotated[
        int | None, _flag("Scale", "Engine processes behind this address.", "one for each device")
    ] = None,
    devices: Annotated[str | None, _flag("Scale", "The workers' GPUs, such as 0,1.")] = None,
    replicas: Annotated[int | None, _flag("Scale", "Run this many on Ray Serve.")] = None,
    ray_address: Annotated[
        str | None, _flag("Scale", "Join this Ray cluster, and do not start one.")
    ] = None,
    gpu_share: Annotated[
        float | None, _flag("Scale", "The part of a GPU that each replica reserves.")
    ] = None,
) -> None:
    """Run the server.

    A setting can also come from the environment (--max-streams is SFUMATO_MAX_STREAMS) or from
    --config. Flags win over the environment, which wins over the file.
    """
    flags = dict(locals())
    del flags["config"]

    import asyncio

    from sfumato.server import server
    from sfumato.server.settings import load_settings
    from sfumato.server.telemetry.logs import log_as_json

    settings = load_settings(flags, config)
    log_as_json(settings.log_level)
    if not settings.replicas:
        asyncio.run(server.serve(settings, lambda: load_settings(flags, config)))
    else:
        require_extra("cluster", "ray")
        from sfumato.server.transport.ray import serve_cluster

        serve_cluster(settings)
