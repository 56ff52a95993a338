"""Names things by their contents."""

import hashlib


def digest(*pieces: bytes | memoryview) -> bytes:
    return hashlib.sha256(b"".join(pieces)).digest()[:16]
