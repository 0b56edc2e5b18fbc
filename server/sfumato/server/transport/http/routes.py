"""The routes. Each turns an HTTP request into a call of the service, and its answer back."""

import asyncio
import json
import re
from collections.abc import Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from sfumato.pipeline.errors import InputError, LimitError
from sfumato.server.calls import Method, Read
from sfumato.server.messages.refusals import Cause, Refusal
from sfumato.server.service import Service
from sfumato.server.settings import Settings
from sfumato.server.transport.http.json_form import KEY_HEADER, read_query, to_json
from sfumato.server.transport.http.openapi import schema
from sfumato.v1 import sfumato_pb2 as pb
from sfumato.web.guard import guard
from sfumato.web.site import add_file, add_page

_JSON = "application/json"
_ENCODINGS = {"image/jpeg": pb.ENCODING_JPEG, "image/png": pb.ENCODING_PNG}
_SERVED_AS = {"image/*": "image/jpeg", "*/*": _JSON} | {kind: kind for kind in (_JSON, *_ENCODINGS)}
_STATUSES = {
    Cause.INVALID_INPUT: 400,
    Cause.UNSUPPORTED: 400,
    Cause.UNAUTHENTICATED: 401,
    Cause.NOT_ALLOWED: 403,
    Cause.STALLED: 408,
    Cause.OVER_LIMIT: 413,
    Cause.BUSY: 429,
    Cause.UNAVAILABLE: 503,
}
_ADVICE = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def application(
    service: Service, settings: Settings, host: str, demo: Iterable[web.RouteDef] = ()
) -> web.Application:
    """`host` is the one listened on. `demo` has the routes that give the page its samples."""
    app, calls = web.Application(middlewares=[_refusals_as_json]), _Calls(service, settings)
    guard(app, host, settings.http_hosts, "--http-hosts")
    app.router.add_post("/v1/protect", calls.protect)
    app.router.add_get("/v1/info", calls.info)
    app.router.add_get("/healthz", calls.health)
    add_file(app, "/openapi.json", json.dumps(schema()).encode(), _JSON)
    add_page(app, Path(__file__).with_name("page"))
    if not app.add_routes(demo):
        add_file(app, "/demo/samples", b"[]", _JSON)
    return app


class _Calls:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        self._settings = settings

    async def protect(self, request: web.Request) -> web.Response:
        kind = _preferred(request.headers.get("Accept", ""))

        async def read() -> bytes:
            message = _message(request)
            if kind != _JSON:
                _ask_for_frame(message.options, kind)
            message.image.encoded = body = await self._body(request)
            if body.startswith(b"--"):
                raise InputError("the body is a form: send the file itself, as --data-binary does")
            return message.SerializeToString()

        return await self._call(request, Method.STILL, read, partial(_result, kind), kind)

    async def info(self, request: web.Request) -> web.Response:
        async def read() -> bytes:
            asked = request.query or KEY_HEADER in request.headers
            options = _message(request).options if asked else None
            return pb.GetServerInfoRequest(options=options).SerializeToString()

        return await self._call(request, Method.INFO, read, _description, _JSON)

    async def health(self, _: web.Request) -> web.Response:
        ready = self._service.ready
        return web.json_response({"ready": ready}, status=200 if ready else 503)

    async def _call(
        self,
        request: web.Request,
        method: Method,
        read: Read,
        translate: Callable[[bytes], bytes],
        kind: str,
    ) -> web.Response:
        answer = web.Response(content_type=kind)
        with self._service.call(method, request.remote or "", request.headers) as call:
            async with aclosing(self._service.responses(call, read)) as responses:
                async for response in responses:
                    answer.body = await asyncio.to_thread(translate, response)
                    await self._send(request, answer)
        return answer

    async def _body(self, request: web.Request) -> bytes:
        limit, size, parts = self._settings.max_image_bytes, 0, list[bytes]()
        try:
            while max(size, request.content_length or 0) <= limit:
                if not (part := await request.content.readany()):
                    return b"".join(parts)
                size += len(part)
                parts.append(part)
        except (HttpProcessingError, web.RequestPayloadError):
            raise InputError("the request's body is garbled") from None
        flag = "the server's --max-image-bytes"
        raise LimitError(f"the image has more than the limit of {limit:,} bytes ({flag})")

    async def _send(self, request: web.Request, answer: web.Response) -> None:
        """Within the call, so that a reply counts against the limits until it has left."""
        try:
            async with asyncio.timeout(stall_s := self._settings.stall_timeout_s):
                await answer.prepare(request)
                await answer.write_eof()
        except TimeoutError:
            if request.transport is not None:
                request.transport.abort()
            raise Refusal(Cause.STALLED, f"the response was not read in {stall_s:g} s") from None


@web.middleware
async def _refusals_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        status = _STATUSES.get(refusal.cause, 500)
        return _error(status, refusal.cause, refusal.message, _ADVICE.get(status, {}))
    except web.HTTPClientError as error:
        cause = Cause.NOT_ALLOWED if error.status == 403 else Cause.INVALID_INPUT
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        return _error(error.status, cause, error.text or "", allowed)


def _error(status: int, cause: Cause, message: str, headers: dict[str, str]) -> web.Response:
    error = to_json(pb.Error(reason=cause.reason, message=message))
    return web.json_response({"error": error}, status=status, headers=headers)


def _message(request: web.Request) -> pb.ProtectRequest:
    key = request.headers.get(KEY_HEADER, "").encode(errors="surrogateescape")
    # aiohttp's own query would turn all that is not UTF-8 into one character, and so one subject.
    query = request.rel_url.raw_query_string
    return read_query(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"), key)


def _preferred(accept: str) -> str:
    """The type with the highest weight, and among equals the first."""
    best, most = _JSON, 0.0
    for entry in accept.lower().replace(" ", "").split(","):
        kind, given = entry.partition(";")[0], re.search(r";q=(\d(\.\d*)?)", entry)
        if kind in _SERVED_AS and (weight := float(given[1]) if given else 1.0) > most:
            best, most = _SERVED_AS[kind], weight
    return best


def _ask_for_frame(options: pb.Options, kind: str) -> None:
    if options.output == pb.OUTPUT_CROPS or options.encoding not in (0, _ENCODINGS[kind]):
        raise InputError(f"Accept: {kind} asks for the frame, in that encoding: accept {_JSON}")
    options.output, options.encoding = pb.OUTPUT_FRAME, _ENCODINGS[kind]


def _result(kind: str, response: bytes) -> bytes:
    result = pb.ProtectResponse.FromString(response).result
    return json.dumps(to_json(result)).encode() if kind == _JSON else result.frame.encoded


def _description(response: bytes) -> bytes:
    return json.dumps(to_json(pb.GetServerInfoResponse.FromString(response))).encode()
