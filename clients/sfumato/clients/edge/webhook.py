"""Posting a message to a backend, signed as the Standard Webhooks specification says."""

import base64
import http.client
import json
import ssl
import string
from contextlib import closing
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

import standardwebhooks

from sfumato.clients.camera import public_name
from sfumato.clients.edge.plan import Webhook
from sfumato.clients.text import timestamp
from sfumato.media.network import CertificateError

_TIMEOUT_S = 30.0
_TRUST_HINT = "name its authority with webhook_ca, or accept any with webhook_insecure"


class WebhookError(Exception):
    """A message was not taken. The text holds only the URL's scheme and host.

    Attributes:
        answered: The receiver gave a status, so the cause may lie in this one message.
    """

    def __init__(self, webhook: Webhook, cause: str, answered: bool = False) -> None:
        super().__init__(f"cannot post to {public_name(webhook.url)}: {cause}")
        self.answered = answered


def message_body(kind: str, at: float, data: dict[str, Any]) -> bytes:
    return json.dumps({"type": kind, "timestamp": timestamp(at), "data": data}).encode()


def post(webhook: Webhook, message_id: str, body: bytes, timeout_s: float = _TIMEOUT_S) -> None:
    """Goes through no proxy, and follows no redirection, since either could show it to others."""
    url, now = urlsplit(webhook.url), datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "sfumato-edge",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(
            message_id, now, body.decode()
        ),
    }
    user, _, place = url.netloc.rpartition("@")
    if user:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(user)).decode()}"
    target = quote((url.path or "/") + (url.query and f"?{url.query}"), string.punctuation)
    try:
        with closing(_connection(webhook, url.scheme, place, timeout_s)) as connection:
            connection.request("POST", target, body, headers)
            status = connection.getresponse().status
    except ssl.SSLCertVerificationError as error:
        raise WebhookError(webhook, f"{CertificateError(error).strerror}; {_TRUST_HINT}") from None
    except TimeoutError:
        raise WebhookError(webhook, "it does not answer") from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or "its answer is missing, or is not HTTP"
        raise WebhookError(webhook, cause) from None
    if not 200 <= status < 300:
        answer = f"{status} {http.client.responses.get(status, '')}".strip()
        raise WebhookError(webhook, f"it answers {answer}", answered=True)


def _connection(
    webhook: Webhook, scheme: str, place: str, timeout_s: float
) -> http.client.HTTPConnection:
    if scheme == "http":
        return http.client.HTTPConnection(place, timeout=timeout_s)
    context = webhook.trust.context()
    if webhook.trust.insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return http.client.HTTPSConnection(place, timeout=timeout_s, context=context)
