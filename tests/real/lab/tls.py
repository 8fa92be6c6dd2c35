"""Throwaway certificates."""

import subprocess


def self_signed_certificate(folder):
    """Write a certificate for 127.0.0.1, which is its own CA, and return (certificate, key)."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key
