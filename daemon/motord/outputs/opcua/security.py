"""The server's certificate, the trust list of clients, and the read-only permissions."""

import ipaddress
import logging
import socket
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncua import Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto import cert_gen
from asyncua.crypto.permission_rules import SimpleRoleRuleset, User
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from motord.config.opcua import OpcUaSettings
from motord_drivers.errors import InputError

SECURE_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
MODIFYING_REQUESTS = {
    ua.NodeIds.WriteRequest_Encoding_DefaultBinary,
    ua.NodeIds.CallRequest_Encoding_DefaultBinary,
}
CERTIFICATE_LIFETIME_DAYS = 3650
MAX_REJECTED_CERTIFICATES = 20

log = logging.getLogger(__name__)


class ReadOnlyRuleset(SimpleRoleRuleset):
    def check_validity(self, user: User, action_type_id: ua.NodeId, body: Any) -> bool:
        is_read_only = action_type_id not in MODIFYING_REQUESTS
        return is_read_only and super().check_validity(user, action_type_id, body)


class ClientTrustList:
    """Accepts exactly the certificates in a directory, which is read for each new session."""

    def __init__(self, trusted_directory: Path, rejected_directory: Path) -> None:
        self._trusted_directory, self._rejected_directory = trusted_directory, rejected_directory

    async def __call__(self, certificate: x509.Certificate, _: ua.ApplicationDescription) -> None:
        """Raise `ServiceError` unless `certificate` is trusted and within its validity period."""
        subject = certificate.subject.rfc4514_string()
        if certificate not in self._load_trusted_certificates():
            log.warning(
                "OPC UA: refused the client %.200s. To trust it, copy %s to %s",
                *(subject, self._save_rejected(certificate), self._trusted_directory),
            )
            raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)
        now = datetime.now(UTC)
        if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
            log.warning("OPC UA: the certificate of %.200s is not valid at this time", subject)
            raise ServiceError(ua.StatusCodes.BadCertificateTimeInvalid)

    def _load_trusted_certificates(self) -> list[x509.Certificate]:
        certificates = []
        for path in self._trusted_directory.glob("*"):
            try:
                certificates.append(_load_certificate(path))
            except (OSError, ValueError) as error:
                log.warning("OPC UA: %s is not a readable certificate: %.100s", path, error)
        return certificates

    def _save_rejected(self, certificate: x509.Certificate) -> Path:
        """Save `certificate`, delete the oldest beyond the limit, and return its path."""
        path = self._rejected_directory / f"{certificate.fingerprint(hashes.SHA256()).hex()}.der"
        with suppress(OSError):
            path.write_bytes(certificate.public_bytes(serialization.Encoding.DER))
            paths = sorted(self._rejected_directory.iterdir(), key=lambda p: p.stat().st_mtime_ns)
            for old_path in paths[:-MAX_REJECTED_CERTIFICATES]:
                old_path.unlink()
        return path


def validate_security_files(settings: OpcUaSettings) -> None:
    """Raise `InputError` if a certificate, key or directory in `settings` cannot be used."""
    if settings.trusted_dir and not settings.trusted_dir.is_dir():
        raise InputError(f"opcua.trusted_dir: {settings.trusted_dir} is not a directory")
    if settings.cert_file and settings.key_file:
        _load_key_pair(settings.cert_file, settings.key_file)


async def configure_security(
    server: Server, settings: OpcUaSettings, pki_directory: Path, default_uri: str
) -> None:
    """Set the application URI, endpoints and permissions of `server`.

    `pki_directory` holds the files that `settings` does not name. A certificate's own URI
    overrides `default_uri`. Raises `InputError` or `OSError` for an unusable file.
    """
    server.set_identity_tokens([ua.AnonymousIdentityToken])
    server.allow_remote_admin(False)
    # RegisterServer needs no session, so it bypasses both the ruleset and the trust list.
    internal_server: Any = server.iserver
    internal_server.register_server = internal_server.register_server2 = _refuse_registration
    if not settings.is_secure:
        await server.set_application_uri(default_uri)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity], ReadOnlyRuleset())
        return
    for name in "trusted", "rejected":
        (pki_directory / name).mkdir(parents=True, exist_ok=True)
    cert_file = settings.cert_file or pki_directory / "server.der"
    key_file = settings.key_file or pki_directory / "server.key"
    if not (settings.cert_file or cert_file.exists()):
        _create_key_pair(cert_file, key_file, default_uri, settings.host)
    certificate, internal_server.private_key = _load_key_pair(cert_file, key_file)
    internal_server.certificate = certificate
    await server.set_application_uri(_get_application_uri(certificate) or default_uri)
    server.set_security_policy(SECURE_POLICIES, ReadOnlyRuleset())
    server.set_certificate_validator(
        ClientTrustList(
            settings.trusted_dir or pki_directory / "trusted", pki_directory / "rejected"
        )
    )


def _refuse_registration(*_: object) -> None:
    raise ServiceError(ua.StatusCodes.BadServiceUnsupported)


def _load_certificate(path: Path) -> x509.Certificate:
    content = path.read_bytes()
    if b"-----BEGIN" in content:
        return x509.load_pem_x509_certificate(content)
    return x509.load_der_x509_certificate(content)


def _load_key_pair(cert_file: Path, key_file: Path) -> tuple[x509.Certificate, object]:
    """Return the certificate and its private key. Raises `InputError`."""
    try:
        certificate = _load_certificate(cert_file)
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except OSError as error:
        raise InputError(f"opcua: {error.filename}: {error.strerror}") from None
    except ValueError, TypeError:
        raise InputError(
            f"opcua: {cert_file} must be a certificate, and {key_file} an unencrypted PEM key"
        ) from None
    if key.public_key() != certificate.public_key():
        raise InputError(f"opcua: {key_file} is not the key of {cert_file}")
    return certificate, key


def _get_application_uri(certificate: x509.Certificate) -> str | None:
    with suppress(x509.ExtensionNotFound, IndexError):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    return None


def _create_key_pair(cert_file: Path, key_file: Path, application_uri: str, host: str) -> None:
    """Write a new key, and a self-signed certificate for `host` and this computer's name."""
    names: list[x509.GeneralName] = [
        x509.UniformResourceIdentifier(application_uri),
        x509.DNSName(socket.gethostname().encode("idna").decode()),
    ]
    try:
        names.append(x509.IPAddress(ipaddress.ip_address(host)))
    except ValueError:
        names.append(x509.DNSName(host.encode("idna").decode()))
    key = cert_gen.generate_private_key()
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, "motord", {}, names, [ExtendedKeyUsageOID.SERVER_AUTH], CERTIFICATE_LIFETIME_DAYS
    )
    key_file.touch(0o600)
    key_file.write_bytes(cert_gen.dump_private_key_as_pem(key))
    # Renamed last, so that an interrupted creation is repeated at the next start.
    temporary_path = cert_file.with_suffix(".tmp")
    temporary_path.write_bytes(certificate.public_bytes(serialization.Encoding.DER))
    temporary_path.replace(cert_file)
