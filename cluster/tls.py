"""Throw-away TLS keys. Whoever holds a cluster's key is its owner, and nobody else gets in."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from shoal._atomic import replacing
from shoal._errors import InputError, reason_of


def write_private(path: Path, content: bytes) -> None:
    """Write a file that is never readable by others."""
    with replacing(path, mode=0o600, sync=False) as file:
        file.write(content)


def no_room_for_cluster(folder: object, error: OSError) -> InputError:
    return InputError(
        f"Cannot keep a cluster's keys in {folder}: {reason_of(error)}. Name another folder, with "
        "TMPDIR for a local cluster or the setting shoal.state-folder for a batch queue."
    )


def make_keys(folder: str | Path) -> Path:
    """Write a key with its own certificate.

    `Security.temporary` would do, but its certificate starts this second, so a node whose clock is
    behind refuses it.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "shoal")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=2),
        not_valid_after=now + datetime.timedelta(days=3650),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = Path(folder, "keys.pem")
    try:
        write_private(path, secret + certificate.public_bytes(pem))
    except OSError as error:
        raise no_room_for_cluster(Path(folder).parent, error) from None
    return path


def security_for(key_file: str | Path) -> Security:
    fields = [f"{r}_{part}" for r in ("client", "scheduler", "worker") for part in ("key", "cert")]
    files = {f"tls_{name}": str(key_file) for name in ("ca_file", *fields)}
    return Security(require_encryption=True, **files)
