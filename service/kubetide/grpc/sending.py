"""Writes a watch's messages as HTTP/2 DATA frames.

grpclib and h2 copy a message seven times, and make a system call for each 16 KiB of it. h2 still
keeps the flow-control windows, which are lowered here as its own `send_data` would.
"""

import struct
from typing import Any

from grpclib.exceptions import StreamTerminatedError
from grpclib.server import Stream

_message_prefix = struct.Struct(">xI").pack
# The size fills 24 bits. The type, DATA, and the flags are both 0.
_frame_header = struct.Struct(">IxI").pack


async def send(stream: Stream[Any, Any], message: bytes) -> None:
    """The stream's headers must have been sent."""
    channel = stream._stream
    connection, h2 = channel.connection, channel._h2_connection
    assert channel.id is not None
    prefix, unsent = _message_prefix(len(message)), memoryview(message)
    while prefix or unsent:
        # All streams wake together, and the first may fill the transport again.
        while not connection.write_ready.is_set():
            await connection.write_ready.wait()
        if (state := h2.streams.get(channel.id)) is None or not state.open:
            raise StreamTerminatedError("the stream is closed")
        window = min(h2.outbound_flow_control_window, state.outbound_flow_control_window)
        if window <= 0:
            channel.window_updated.clear()
            await channel.window_updated.wait()
            continue
        size, room = min(window, len(prefix) + len(unsent)), max(0, window - len(prefix))
        h2.outbound_flow_control_window -= size
        state.outbound_flow_control_window -= size
        connection.data_sent += size
        # No copy is named, so a stuck stream holds none but the transport's.
        channel._transport.write(
            _frames(prefix[:window] + unsent[:room], channel.id, h2.max_outbound_frame_size)
        )
        prefix, unsent = prefix[window:], unsent[room:]
    connection.data_send_process()


def _frames(data: bytes, stream_id: int, max_size: int) -> bytes:
    if len(data) <= max_size:
        return _frame_header(len(data) << 8, stream_id) + data
    pieces: list[bytes | memoryview] = []
    for start in range(0, len(data), max_size):
        payload = memoryview(data)[start : start + max_size]
        pieces += _frame_header(len(payload) << 8, stream_id), payload
    return b"".join(pieces)
