"""A TCP proxy that damages what a store sends back."""

import contextlib
import socket
import socketserver
import threading

# Past any greeting or header, and inside the smallest value that a probe writes.
FLIPPED_BYTE = 700


@contextlib.contextmanager
def serving(server):
    """Run a socketserver on a thread, and give its port."""
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


def bit_flipping_proxy(port, offset=FLIPPED_BYTE):
    """A context that gives the proxy's port. In each connection, one bit of the server's byte `offset` is flipped."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=_relay, args=(self.request, upstream, -1), daemon=True).start()
                _relay(upstream, self.request, offset)

    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))


def forwarding_proxy(port):
    """It changes nothing, like a port-forward."""
    return bit_flipping_proxy(port, offset=-1)


def _relay(source, destination, offset):
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(2**20)):
            if 0 <= offset < len(data):
                data[offset] ^= 1
            offset -= len(data)
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)
