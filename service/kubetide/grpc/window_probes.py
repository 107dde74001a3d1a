"""Answers grpc-go's window probes late, on a connection that carries little.

To size its window, grpc-go sends a PING after each message, unless its last one is unanswered.
Reading and answering that costs about as much as the message did. Other PINGs are not delayed.
"""

import asyncio

from grpclib.protocol import Connection

PROBE = bytes([2, 4, 16, 16, 9, 14, 7, 7])
# A frame of 8 bytes, of type PING, with the flag ACK, on stream 0.
_ANSWER = bytes([0, 0, 8, 6, 1, 0, 0, 0, 0]) + PROBE
DELAY_SECONDS = 1.0
# Half of the window that a client starts with. With less between two probes, it need not grow.
_BULK_BYTES = 32 * 1024


class WindowProbes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sent_at_last_probe = 0
        self._is_holding = False

    def flush(self) -> None:
        """Stands in for the connection's own."""
        connection = self._connection
        data = connection._connection.data_to_send()
        if data == _ANSWER and not self._is_holding:
            sent = connection.data_sent - self._sent_at_last_probe
            self._sent_at_last_probe = connection.data_sent
            if sent < _BULK_BYTES:
                self._is_holding = True
                asyncio.get_running_loop().call_later(DELAY_SECONDS, self._answer)
                return
        if data:
            connection._transport.write(data)

    def _answer(self) -> None:
        self._is_holding = False
        if not self._connection.is_closing():
            self._connection._transport.write(_ANSWER)
