"""Messages between two ranks on one machine, over the loopback interface.

Gloo hands every message to threads of its own. Where each core is busy with a worker, they take
longer to be scheduled than a small network takes for its gradient.
"""

import socket

_LENGTH_BYTES = 8


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(None)
        self._connection = connection

    def send(self, data: bytes) -> None:
        self._connection.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:  # A signal can cut the wait short.
            if not (part := self._connection.recv(count - len(data), socket.MSG_WAITALL)):
                raise ConnectionError("Connection closed by peer")
            data += part
        return data
