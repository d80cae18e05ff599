"""Makes protobuf message classes from a schema, without generated code."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


def message_class(schema: str, name: str) -> Any:
    """Returns the class of one message of a `FileDescriptorProto` in the text format."""
    # A pool of our own, so that nothing clashes if the user also imports TensorFlow.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(schema, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
