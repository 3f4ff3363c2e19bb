"""Binding a port. This imports nothing slow, so that it can come first."""

import os
import socket

from hairpin.errors import InputError

LOOPBACK = "127.0.0.1"


def bind_socket(host: str, port: int) -> socket.socket:
    """Bind a socket, which refuses connections until it is told to listen. Port 0 is any."""
    if not 0 <= port <= 65535:
        raise InputError(f"port should be from 0 to 65535, not {port}.")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if os.name == "posix":  # on Windows this would share a port that is in use
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host or LOOPBACK, port))
    except (OSError, TypeError, ValueError) as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', None) or error}. Check "
            "that the address is this machine's and that no other program has the port."
        ) from error
    return listener
