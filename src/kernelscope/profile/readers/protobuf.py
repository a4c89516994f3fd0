"""Protocol Buffers messages that are declared at run time, with only the fields that we read."""

from collections.abc import Mapping
from typing import Any


def message_types(messages: Mapping[str, str]) -> dict[str, Any]:
    """Make a class of each message. Its fields read `name number type`, and `[]` marks a repeated one."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="messages")
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(", ")):
            field = described.field.add(name=name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(kinds, f"TYPE_{kind.removesuffix('[]').upper()}")
            else:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind.removesuffix('[]')}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}
