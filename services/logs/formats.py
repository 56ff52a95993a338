"""Tells an upload's format from its first bytes, and reads it."""

import re
from collections.abc import Mapping
from typing import Any

from services.errors import Invalid
from services.logs.fields import read_fields
from services.logs.log import Log
from services.logs.npz import WORKBOOK
from services.logs.validate import KEYS, validate

SEND_A_FILE = "Send the file itself as the body: curl --data-binary @log.npz."
_JSON = re.compile(rb"[\s\0\xbb\xbf\xef\xfe\xff]*[{\[]")  # past a byte-order mark
_MISTAKES = {
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"\s*\Z": "The body is empty.",
    rb"\x93NUMPY": "The body is a single .npy array, which has no masks.",
    rb"\x80[\x02-\x05]": "The body is a pickle, which is never loaded.",
    rb"\x1f\x8b": "The body is compressed with gzip.",
    rb"--\S+\r\nContent-Disposition": "The body is a multipart form.",
}


def read_logs(body: bytes, query: Mapping[str, Any]) -> list[Log]:
    if body.startswith(b"PK\x03\x04") or _JSON.match(body):
        return [validate(read_fields(body, KEYS), query)]
    for start, detail in _MISTAKES.items():
        if re.match(start, body):
            raise Invalid(detail, "body", SEND_A_FILE)
    # Arrow is large, and most servers never see a table.
    from services.logs.tables import assemble, delimited, parquet

    read = parquet.read_parquet if body.startswith(b"PAR1") else delimited.read_delimited
    return assemble.to_logs(read(body), query)
