"""The only way into the cluster's network: a loopback port of the machine, relayed to the API server.

A socket stays in the network namespace where it was made, so `up` listens and the control plane inherits.
"""

import contextlib
import socket
import threading

from .layout import API_PORT


def listen() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def serve_in_background(listener_fd: int) -> None:
    listener = socket.socket(fileno=listener_fd)
    listener.set_inheritable(False)
    threading.Thread(target=_accept, args=[listener], daemon=True).start()


def _accept(listener: socket.socket) -> None:
    while True:
        with contextlib.suppress(ConnectionError):
            threading.Thread(target=_relay, args=[listener.accept()[0]], daemon=True).start()


def _relay(client: socket.socket) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", API_PORT)) as server:
        replies = threading.Thread(target=_copy, args=[server, client], daemon=True)
        replies.start()
        _copy(client, server)
        replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
