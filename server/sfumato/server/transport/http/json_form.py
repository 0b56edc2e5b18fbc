"""The contract as HTTP has it: options as a query, and messages as JSON.

Both follow the contract's descriptors, so that a new field needs no code here. An enum's value is
its word in lower case, and an image is its file in base64.
"""

import base64
from collections.abc import Iterable
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from sfumato.pipeline.errors import InputError
from sfumato.v1 import sfumato_pb2 as pb

KEY_HEADER = "X-Sfumato-Key"
FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)
PARAMETERS = {
    field.name: field
    for message in (pb.Options, pb.FaceHints)
    for field in message.DESCRIPTOR.fields
    if field.name not in ("key", "visits", "landmarks")
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def words(enum: EnumDescriptor) -> dict[str, int]:
    """Raw pixels are no file, so they are not offered."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    offered = (value for value in enum.values[1:] if value.name != "ENCODING_RAW")
    return {value.name.removeprefix(prefix).lower(): value.number for value in offered}


def read_query(query: Iterable[tuple[str, str]], key: bytes) -> pb.ProtectRequest:
    """A request that lacks only its image. A parameter that would be ignored is refused."""
    request, seen = pb.ProtectRequest(options=pb.Options(key=key)), set()
    for name, text in query:
        if name == "key":
            raise InputError(f"the key goes in the {KEY_HEADER} header, since URLs are logged")
        if name not in PARAMETERS:
            raise InputError(f"{name!r:.40} is not a parameter: they are {', '.join(PARAMETERS)}")
        if name in seen:
            raise InputError(f"{name} is given twice")
        seen.add(name)
        is_option = name in pb.Options.DESCRIPTOR.fields_by_name
        _set(request.options if is_option else request.hints, PARAMETERS[name], text)
    return request


def to_json(message: Message) -> dict[str, Any]:
    """Every field is there. One that is not set is null, if the contract tells that from zero."""
    values: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            values[field.name] = [_value(field, each) for each in value]
        elif field.has_presence and not message.HasField(field.name):
            values[field.name] = None
        else:
            values[field.name] = _value(field, value)
    return values


def _set(message: Message, field: Any, text: str) -> None:
    parse: Any
    if field.enum_type:
        known = words(field.enum_type)
        parse, wanted = known.__getitem__, f"one of {', '.join(known)}"
    elif field.cpp_type == field.CPPTYPE_BOOL:
        parse, wanted = lambda word: _TRUTHS[word.lower()], "true or false"
    elif field.cpp_type in FLOATS:
        parse, wanted = float, "a number"
    elif field.cpp_type == field.CPPTYPE_STRING:
        parse, wanted = str, "UTF-8 text"
    else:
        parse, wanted = int, "a whole number in its range"
    try:
        setattr(message, field.name, parse(text))
    except (KeyError, ValueError):
        raise InputError(f"{field.name} must be {wanted}, not {text!r:.40}") from None


def _value(field: Any, value: Any) -> Any:
    if isinstance(value, pb.Image):
        return base64.b64encode(value.encoded).decode()
    if isinstance(value, Message):
        return to_json(value)
    if field.enum_type:
        return {number: word for word, number in words(field.enum_type).items()}.get(value)
    return float(f"{value:.7g}") if field.cpp_type == field.CPPTYPE_FLOAT else value
