"""Reads through fsspec for the command line. src/cli/python_protocols.c has the exchange."""

import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tensorwell._protocols import THREADS_MAX, answer

_REQUEST_MAX_BYTES = 2**16


def _reply(request: bytes, fd: int) -> None:
    operation, url, version, *numbers = request.split(b"\0")[:-1]
    with suppress(OSError), socket.socket(fileno=fd) as connection:
        status, data = answer(operation.decode(), url, version, *map(int, numbers))
        connection.sendall(struct.pack("QQ", status, len(data)))
        connection.sendall(data)


def main() -> None:
    requests, pool = socket.socket(fileno=0), ThreadPoolExecutor(THREADS_MAX)
    with suppress(ConnectionError):
        while (message := socket.recv_fds(requests, _REQUEST_MAX_BYTES, 1))[0]:
            pool.submit(_reply, message[0], message[1][0])
    # The command has ended, and a file system may hang.
    os._exit(0)


if __name__ == "__main__":
    main()
