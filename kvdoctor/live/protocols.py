"""Telling which protocol a port speaks, once it has not answered in the expected one."""

import re
import socket
import ssl

from kvdoctor.products.addresses import Address

_SECONDS = 0.4
# Without a Host line, which Redis would log as an attack.
_HARMLESS_REQUEST = b"HEAD / HTTP/1.0\r\n\r\n"
_FIRST_BYTES = {
    "HTTP": rb"HTTP/1",
    "the Redis protocol": rb"-(?:ERR|NOAUTH|DENIED|LOADING) ",
    "TLS": rb"\x15\x03",
    "ZeroMQ": rb"(?s)\xff.{8}\x7f",
    "HTTP/2 or gRPC": rb"(?s)\0\0.[\x04\x07]",
    "SSH": rb"SSH-",
}
_EXPECTED = {"http": "HTTP", "https": "TLS", "rediss": "TLS", "valkeys": "TLS", "lm": "lm"}
_ADVICE = {
    "HTTP": "name it as http://{address}",
    "the Redis protocol": "name it as redis://{address}",
    "TLS": "name it as https://{address}, or rediss://{address} for a store",
    "ZeroMQ": "an MP server is read at its --http-port",
}


def other_protocol(address: Address) -> str:
    """What the port answers in, with advice, if that is not what its scheme says. Otherwise empty."""
    spoken = _spoken(address)
    if spoken in ("", _EXPECTED.get(address.scheme, "the Redis protocol")):
        return ""
    advice = _ADVICE.get(spoken, "check the port").format(address=address)
    return f"it answers in another protocol, {spoken}; {advice}"


def _spoken(address: Address) -> str:
    # Servers of HTTPS often refuse a plain request in plain HTTP, so TLS is ruled out first where it is expected.
    if _EXPECTED.get(address.scheme) == "TLS" and _speaks_tls(address):
        return "TLS"
    try:
        with _connect(address) as connection:
            connection.sendall(_HARMLESS_REQUEST)
            reply = connection.recv(64)
    except ConnectionResetError:
        reply = b""
    except OSError:
        return ""
    if not reply:
        return "TLS" if _speaks_tls(address) else ""
    return next((name for name, start in _FIRST_BYTES.items() if re.match(start, reply)), "")


def _speaks_tls(address: Address) -> bool:
    """The context trusts no one, so a certificate or an alert is as far as the handshake gets."""
    try:
        with _connect(address) as connection:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(connection, server_hostname=address.host).close()
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error)
    return True


def _connect(address: Address) -> socket.socket:
    return socket.create_connection((address.host, address.port or 0), _SECONDS)
