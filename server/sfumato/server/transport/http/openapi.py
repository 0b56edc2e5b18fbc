"""The OpenAPI schema, with the contract's fields and its comments on them."""

import re
from importlib.resources import files
from typing import Any

from sfumato.server.messages.replies import VERSION
from sfumato.server.transport.http.json_form import FLOATS, KEY_HEADER, PARAMETERS, words
from sfumato.v1 import sfumato_pb2 as pb

_Json = dict[str, Any]
_MESSAGE = re.compile(r"^message (\w+) \{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"((?: *//.*\n)+).* (\w+) = \d+;")


def schema() -> _Json:
    types = _Types()
    key = types.parameter(pb.Options.DESCRIPTOR.fields_by_name["key"])
    key |= {"name": KEY_HEADER, "in": "header"}
    parameters = [*map(types.parameter, PARAMETERS.values()), key]
    error = _object({"error": types.reference(pb.Error.DESCRIPTOR)})
    refused = {"default": _answer("A refusal, with a status from 400 to 503.", error)}
    result = _answer(
        "JSON, or the frame if Accept prefers an image.", types.reference(pb.Result.DESCRIPTOR)
    )
    result["content"] |= {"image/jpeg": {}, "image/png": {}}
    file = {"schema": {"type": "string", "format": "binary"}}
    protect = {
        "operationId": "protect",
        "summary": "Protects one picture.",
        "parameters": parameters,
        "requestBody": {
            "description": "An image file. Its Content-Type is ignored.",
            "required": True,
            "content": {"application/octet-stream": file},
        },
        "responses": {"200": result, **refused},
    }
    description = _answer("The description.", types.reference(pb.GetServerInfoResponse.DESCRIPTOR))
    info = {
        "operationId": "info",
        "summary": "Describes the server. Given options, it checks them and names their gallery.",
        "parameters": parameters,
        "responses": {"200": description, **refused},
    }
    health = {
        "operationId": "health",
        "summary": "Whether the server takes new work.",
        "security": [],
        "responses": {"200": {"description": "It does."}, "503": {"description": "It does not."}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sfumato", "version": VERSION},
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/protect": {"post": protect},
            "/v1/info": {"get": info},
            "/healthz": {"get": health},
        },
        "components": {
            "schemas": types.schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


class _Types:
    """`schemas` has each message that has been referred to, as `to_json` writes it."""

    def __init__(self) -> None:
        self.schemas: _Json = {}
        contract = files("sfumato.v1").joinpath("sfumato.proto").read_text("utf-8")
        self._comments = {
            (message, field): " ".join(comment.replace("//", "").split())
            for message, body in _MESSAGE.findall(contract)
            for comment, field in _FIELD.findall(body)
        }

    def parameter(self, field: Any) -> _Json:
        return {"name": field.name, "in": "query", "schema": self._type(field)} | self._about(field)

    def reference(self, message: Any) -> _Json:
        if message.name not in self.schemas:
            fields = {each.name: self._property(each) for each in message.fields}
            self.schemas[message.name] = _object(fields)
        return {"$ref": f"#/components/schemas/{message.name}"}

    def _property(self, field: Any) -> _Json:
        kind = self._type(field)
        if field.is_repeated:
            kind = {"type": "array", "items": kind}
        elif field.has_presence or field.enum_type:
            kind = {"anyOf": [kind, {"type": "null"}]}
        return kind | self._about(field)

    def _about(self, field: Any) -> _Json:
        return {"description": self._comments.get((field.containing_type.name, field.name), "")}

    def _type(self, field: Any) -> _Json:
        if field.message_type is pb.Image.DESCRIPTOR:
            return {"type": "string", "contentEncoding": "base64"}
        if field.message_type:
            return self.reference(field.message_type)
        if field.enum_type:
            return {"type": "string", "enum": list(words(field.enum_type))}
        kinds = dict.fromkeys(FLOATS, "number")
        kinds |= {field.CPPTYPE_BOOL: "boolean", field.CPPTYPE_STRING: "string"}
        return {"type": kinds.get(field.cpp_type, "integer")}


def _object(properties: _Json) -> _Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _answer(description: str, kind: _Json) -> _Json:
    return {"description": description, "content": {"application/json": {"schema": kind}}}
