"""Protobuf's varints, for messages that are put together from pieces too large to copy."""

from google.protobuf.wrappers_pb2 import UInt64Value


def field_header(number: int, length: int) -> bytes:
    """The tag and the length that go before a field of bytes, or before a nested message."""
    return _encode(number << 3 | 2) + _encode(length)


def _encode(value: int) -> bytes:
    """A message of one uint64 is a byte of tag and that varint, or nothing for 0."""
    return UInt64Value(value=value).SerializeToString()[1:] or b"\0"
