"""A private certificate authority for TLS tests."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID


class Authority:
    """Issues certificates as PEM files in `folder`."""

    def __init__(self, folder: Path, name: str = "ca") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=procx test {name}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.ca, self.ca_key = self._sign(
            name, self._name, self._key, [x509.BasicConstraints(ca=True, path_length=None), usage]
        )

    def issue(self, name: str, subject: str, *hosts: str) -> tuple[Path, Path]:
        """The certificate and key files for `subject` (as in `CN=a,O=b`), good as server and client."""
        extensions: list[x509.ExtensionType] = [
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        ]
        if hosts:
            names = [x509.IPAddress(ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
            extensions.append(x509.SubjectAlternativeName(names))
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(name, x509.Name.from_rfc4514_string(subject), key, extensions)

    def _sign(
        self,
        name: str,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        extensions: list[x509.ExtensionType],
    ) -> tuple[Path, Path]:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        for extension in [
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        pem = serialization.Encoding.PEM
        certificate_file, key_file = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        certificate_file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        # PostgreSQL refuses a key that others can read.
        key_file.touch(0o600)
        key_file.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return certificate_file, key_file


class Certificates(Authority):
    """An authority with one certificate for a loopback server and one for the client `procx`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.server_cert, self.server_key = self.issue("server", "CN=localhost", "localhost", "127.0.0.1")
        self.client_cert, self.client_key = self.issue("client", "CN=procx")
        # MongoDB wants the certificate and its key in one file.
        self.server_pem, self.client_pem = folder / "server.pem", folder / "client.pem"
        self.server_pem.write_text(self.server_cert.read_text() + self.server_key.read_text())
        self.client_pem.write_text(self.client_cert.read_text() + self.client_key.read_text())

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(self.client_cert, self.client_key)
        return context
