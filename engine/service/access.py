"""Who may connect, read and write."""

import hmac
import ipaddress
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from tailrank.engine.errors import InputError
from tailrank.engine.files.columns import opening
from tailrank.engine.files.rows import FilePath

SHORTEST_TOKEN = 16


class Refusal(Exception):
    """A call that ends with this status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def check_token(token: str, shortest: int = 1) -> None:
    if len(token) < shortest or not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"a token must be {shortest} or more printable ASCII characters, without spaces")


def read_pem(path: FilePath | None) -> bytes | None:
    if path is None:
        return None
    with opening(path):
        return Path(path).read_bytes()


def check_pems(cert: FilePath | None, key: FilePath | None, authority: FilePath | None) -> None:
    """gRPC would only fail to bind or to connect, and not say why."""
    if (cert is None) != (key is None):
        raise InputError("a TLS certificate and its key go together; give both")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        if cert is not None:
            problem = f"{cert} and {key} are not a PEM certificate and its unencrypted key"
            context.load_cert_chain(cert, key, password="")
        if authority is not None:
            problem = f"{authority} is not a PEM file of certificates"
            context.load_verify_locations(authority)
    except OSError as error:
        raise InputError(f"{problem}: {error.strerror}") from None


@dataclass(frozen=True)
class Access:
    """A write token also reads. With no read token, reading needs none."""

    cert: FilePath | None = None
    key: FilePath | None = None
    client_ca: FilePath | None = None  # clients must show a certificate that it signed
    read_tokens: tuple[str, ...] = field(default=(), repr=False)
    write_tokens: tuple[str, ...] = field(default=(), repr=False)
    allow_insecure: bool = False

    def __post_init__(self) -> None:
        if self.client_ca and not self.cert:
            raise InputError("--tls-client-ca needs the server's own --tls-cert and --tls-key")
        check_pems(self.cert, self.key, self.client_ca)
        for token in self.read_tokens + self.write_tokens:
            check_token(token, SHORTEST_TOKEN)
        if set(self.read_tokens) & set(self.write_tokens):
            raise InputError("a read token is also a write token; give each kind its own")

    def check_host(self, host: str) -> None:
        if not (is_loopback(host) or self.allow_insecure or (self.cert and self._guards_reads)):
            raise InputError(
                f"listening on {host} lets other machines in, so it needs TLS (--tls-cert and "
                "--tls-key) and either a read token or --tls-client-ca. To go without, pass --allow-insecure"
            )

    def credentials(self) -> grpc.ServerCredentials | None:
        if self.cert is None:
            return None
        pair: Any = read_pem(self.key), read_pem(self.cert)
        return grpc.ssl_server_credentials(
            [pair], read_pem(self.client_ca), require_client_auth=bool(self.client_ca)
        )

    @property
    def _guards_reads(self) -> bool:
        return bool(self.read_tokens or self.client_ca)

    def admit(self, context: grpc.ServicerContext, writes: bool) -> None:
        if not (self.read_tokens or (writes and (self.write_tokens or self.client_ca))):
            return
        shown = next((value for name, value in context.invocation_metadata() if name == "authorization"), "")
        scheme, _, token = str(shown).partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        reads = _is_among(token, self.read_tokens)
        if _is_among(token, self.write_tokens) or (reads and not writes):
            return
        if reads or not (token or self.read_tokens):
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, "this call needs a write token")
        raise Refusal(
            grpc.StatusCode.UNAUTHENTICATED, "a valid token is needed, as `authorization: Bearer TOKEN`"
        )


def _is_among(token: str, tokens: Iterable[str]) -> bool:
    return any(hmac.compare_digest(token.encode(), each.encode()) for each in tokens)
