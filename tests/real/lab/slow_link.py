"""A TCP proxy that can make a server answer late."""

import contextlib
import socket
import socketserver
import threading
import time

from .server import HOST, free_port


class SlowLink:
    """Stands in for a `lab.Redis` wherever one is named. Each command is passed on `delay` seconds late."""

    password = None

    def __init__(self, redis):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.delay = 0
        self.hung_up = threading.Event()
        """Set once any client has closed its connection."""
        self._upstream = (HOST, redis.port)

    def __enter__(self):
        self._server = socketserver.ThreadingTCPServer((HOST, self.port), self._serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client, *_):
        with socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answered = threading.Event()
            answered.set()

            def delay_new_command():
                # A large value comes in many pieces, of which only the first is held back.
                if answered.is_set():
                    answered.clear()
                    time.sleep(self.delay)

            def relay_commands():
                _relay(client, server, delay_new_command)
                self.hung_up.set()

            threading.Thread(target=relay_commands, daemon=True).start()
            _relay(server, client, answered.set)


def _relay(source, destination, before_sending):
    with contextlib.suppress(OSError):
        while data := source.recv(2**20):
            before_sending()
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)
