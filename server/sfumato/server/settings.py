"""A server's settings: flags win over the environment, which wins over a TOML file."""

import codecs
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from sfumato.media.codec import MAX_PIXELS
from sfumato.pipeline.errors import InputError
from sfumato.runtime.backends import ON_HOST
from sfumato.server.access.token_file import check_entries, split_lines
from sfumato.web.hosts import is_loopback

# Each secret, and the setting that names a file holding it.
_SECRET_FILES = {
    "secret": "secret_file",
    "tokens": "token_file",
    "member_tokens": "member_token_file",
}
_PATHS = ("tls_cert", "tls_key", "tls_client_ca", *_SECRET_FILES.values())


class Settings(BaseModel):
    """`sfumato serve --help` describes each. `secret` is the value, and tokens are lines."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )

    listen: str = "127.0.0.1:50051"
    http_listen: str | None = None
    http_hosts: tuple[str, ...] = ()
    backend: str = "auto"
    bundle: str | Path | None = None
    threads: int | None = Field(default=None, ge=1)
    smallest_face: int | None = Field(default=None, ge=8, le=512)
    workers: int | None = Field(default=None, ge=1)
    devices: tuple[NonNegativeInt, ...] = ()
    replicas: int | None = Field(default=None, ge=1)
    ray_address: str | None = None
    gpu_share: float | None = Field(default=None, gt=0, le=1)

    secret: bytes = Field(default=b"", repr=False)
    tokens: tuple[str, ...] = Field(default=(), repr=False)
    member_tokens: tuple[str, ...] = Field(default=(), repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    allow_insecure: bool = False
    allow_members: bool = False
    allow_weak_key: bool = False
    min_strength: float = Field(default=1.0, ge=0, le=1)
    max_effort: Literal["normal", "high"] = "high"

    max_image_bytes: int = Field(default=32 << 20, ge=1, le=1 << 30)
    max_pixels: int = Field(default=MAX_PIXELS, ge=1)
    max_faces: int = Field(default=128, ge=1, lt=2**32)
    max_streams: int = Field(default=512, ge=1, lt=2**32)
    max_stills: int = Field(default=256, ge=1)
    memory_budget_mb: int = Field(default=1024, ge=1)

    max_batch: int = Field(default=32, ge=1)
    batch_wait_ms: float = Field(default=2.0, ge=0)
    batch_target_ms: float = Field(default=40.0, gt=0)
    stall_timeout_s: float = Field(default=30.0, gt=0)
    hang_timeout_s: float = Field(default=30.0, gt=0)
    drain_timeout_s: float = Field(default=20.0, ge=0)

    metrics_listen: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def memory_budget_bytes(self) -> int:
        return self.memory_budget_mb << 20

    @property
    def worker_count(self) -> int:
        """0 means that the engine runs in the server's own process."""
        count = self.workers or len(self.devices)
        return count if count > 1 or self.devices else 0

    @field_validator("devices", "http_hosts", mode="before")
    @classmethod
    def _split_list(cls, items: object) -> object:
        return str(items).replace(" ", "").split(",") if isinstance(items, str | int) else items

    @field_validator("listen", "http_listen", "metrics_listen")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @model_validator(mode="after")
    def _check_workers(self) -> Self:
        if self.devices and self.backend in ON_HOST:
            raise ValueError(
                f"--devices names GPUs, which the {self.backend} back end does not use"
            )
        if self.worker_count < len(self.devices):
            raise ValueError(f"{len(self.devices)} devices need at least as many --workers")
        if self.replicas and self.worker_count:
            raise ValueError("Ray places its own replicas: leave out --workers and --devices")
        return self

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        check_entries(self.tokens + self.member_tokens)
        return self

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("--tls-cert and --tls-key must be given together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        if self.replicas:
            self._check_cluster()
        elif self.ray_address or self.gpu_share:
            raise ValueError("--ray-address and --gpu-share need --replicas")
        guarded = self.tls_cert and (self.tokens or self.tls_client_ca)
        for address in filter(None, (self.listen, self.http_listen)):
            if not (guarded or self.allow_insecure or is_loopback(split_address(address)[0])):
                raise ValueError(
                    f"{address} is not a loopback address, and requests carry real faces: give "
                    "--tls-cert and --tls-key with --token-file or --tls-client-ca, or pass "
                    "--allow-insecure"
                )
        return self

    def _check_cluster(self) -> None:
        if self.tls_cert:
            raise ValueError("Ray's proxy has no TLS: end TLS at an ingress in front of it")
        if self.http_listen:
            raise ValueError("replicas serve gRPC alone: leave out --http-listen")
        if self.metrics_listen:
            raise ValueError("replicas have no --metrics-listen: use Ray's own metrics")
        if not self.allow_insecure:
            raise ValueError(
                "Ray's proxy listens on every interface with no TLS: put it on a private network "
                "or behind a TLS ingress, and pass --allow-insecure"
            )
        if not self.secret:
            raise ValueError("replicas need one secret: set --secret-file or SFUMATO_SECRET")
        if not split_address(self.listen)[1]:
            raise ValueError("Ray's proxy needs a fixed port, not 0")


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise ValueError(f"an address must be HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def check_settings(values: Mapping[str, Any]) -> Settings:
    """`Settings(**values)`, with every fault in one line."""
    try:
        return Settings(**values)
    except ValidationError as error:
        raise InputError("; ".join(map(_describe, error.errors()))) from None


class _Variables(Settings, BaseSettings):
    """What the environment can hold."""

    model_config = SettingsConfigDict(
        env_prefix="SFUMATO_", env_ignore_empty=True, enable_decoding=False
    )
    secret_file: Path
    token_file: Path
    member_token_file: Path


def load_settings(flags: Mapping[str, Any], file: Path | None = None) -> Settings:
    """Merges the three sources, and reads the secrets. A flag of `None` was not given."""
    values: dict[str, Any] = {}
    # Source by source, since a secret in a later one replaces a secret's file in an earlier one.
    for source in (_read_toml(file) if file else {}, EnvSettingsSource(_Variables)(), flags):
        given = {name: value for name, value in source.items() if value is not None}
        values |= given | read_secrets(given)
    return check_settings({k: v for k, v in values.items() if k not in _SECRET_FILES.values()})


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not UTF-8 TOML: {error}") from None
    values = {name.replace("-", "_"): value for name, value in table.items()}
    for name, file_name in _SECRET_FILES.items():
        if name in values:
            raise InputError(f"{file} must not hold {name}: name a file with {file_name}")
    for name in _PATHS:
        if name in values:
            values[name] = file.parent / str(values[name])
    if "bundle" in values and (folder := file.parent / str(values["bundle"])).is_dir():
        values["bundle"] = folder
    return values


def read_secrets(given: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, file_name in _SECRET_FILES.items():
        origin = f"SFUMATO_{name.upper()}"
        if name in given and file_name in given:
            raise InputError(f"set only one of {origin} and SFUMATO_{file_name.upper()}")
        if file_name in given:
            origin = str(given[file_name])
            data = Path(origin).read_bytes().removeprefix(codecs.BOM_UTF8).strip()
        elif name in given:
            data = os.fsencode(given[name]).strip()
        else:
            continue
        found[name] = data if name == "secret" else split_lines(data, origin)
        # An empty file must not quietly turn authentication off.
        if not found[name]:
            raise InputError(f"{origin} holds no {name.replace('_', ' ')}")
    return found


def _describe(fault: Mapping[str, Any]) -> str:
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"{name} is not a setting"
    message = fault["msg"].removeprefix("Value error, ")
    return f"{name}: {message}" if name else message
