"""Protobuf classes built at run time. Generated code would tie users to one protobuf version."""

from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    name: getattr(_Field, f"TYPE_{name.upper()}")
    for name in ("int32", "int64", "uint32", "uint64", "fixed64", "double", "bool", "string", "bytes")
}


def messages(package: str, **fields_by_message: str) -> SimpleNamespace:
    """Each message is given as `1 name:string, 2 parts:Part*`; `*` repeats, and `**` repeats packed."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
    for message_name, fields in fields_by_message.items():
        message = file.message_type.add(name=message_name)
        for described in fields.split(","):
            number, name, written = described.replace(":", " ").split()
            kind = written.rstrip("*")
            field = message.field.add(
                name=name, number=int(number), type=_SCALARS.get(kind, _Field.TYPE_MESSAGE)
            )
            field.label = _Field.LABEL_REPEATED if written.endswith("*") else _Field.LABEL_OPTIONAL
            if written.endswith("**"):
                field.options.packed = True
            if kind not in _SCALARS:
                field.type_name = f".{package}.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{
            name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
            for name in fields_by_message
        }
    )
