"""The API's messages as Google's protobuf reads them, which is quick and checks betterproto."""

from google.protobuf import json_format, message_factory

from kubetide.api.kubetide import v1

SERVICE = v1.KUBETIDE_V1_EVENT_SERVICE_PROTO_DESCRIPTOR.services_by_name["EventService"]
EXPIRED, UPSTREAM, RESET = v1.GapKind.EXPIRED, v1.GapKind.UPSTREAM, v1.GapKind.RESET


def request_of(method, **fields):
    """Fields are given as in proto3 JSON, under either spelling of their names."""
    kind = message_factory.GetMessageClass(SERVICE.methods_by_name[method].input_type)
    return json_format.ParseDict(fields, kind())


def response_class(method):
    return message_factory.GetMessageClass(SERVICE.methods_by_name[method].output_type)


def as_dict(message):
    return json_format.MessageToDict(message)


def in_namespaces(*names):
    """An `include` that selects those namespaces."""
    return [{"namespaces": list(names)}]
