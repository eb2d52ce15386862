"""SHA-256 hashes, and seeds derived from them."""

import hashlib

import msgspec


def hash_bytes(data: bytes) -> str:
    """Return the hexadecimal SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()


def hash_json(*values: object) -> str:
    """Return the hexadecimal SHA-256 of `values`, encoded as JSON with sorted keys."""
    return hash_bytes(msgspec.json.encode(values, order="deterministic"))


def derive_seed(*values: object) -> int:
    """Return 53 pseudorandom bits that depend only on `values`."""
    return int(hash_json(*values)[:14], 16) >> 3
