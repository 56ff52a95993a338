"""Reads an .npz whose headers cannot be trusted."""

import io
import math
import struct
import tokenize
import zipfile
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from zlib_ng import zlib_ng

from services.arrays import Array
from services.errors import Invalid, shown
from services.logs.limits import MAX_FIELDS, check_decoded

MAX_HEADER_BYTES = 10_000
SAVE_AGAIN = "Save it again with numpy.savez or numpy.savez_compressed."
WORKBOOK = "The body is a workbook. Save its sheet as CSV."
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields that follow
_DAMAGE: tuple[Any, ...] = (
    zipfile.BadZipFile, zlib_ng.error, struct.error, tokenize.TokenError, EOFError, ValueError,
    SyntaxError, TypeError, LookupError, OverflowError, RuntimeError,
)  # fmt: skip


def read_npz(body: bytes) -> list[tuple[str, Array]]:
    field = "body"
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            if len(members) > MAX_FIELDS or not all(m.filename.endswith(".npy") for m in members):
                if any(m.filename.startswith(("xl/", "content.xml")) for m in members):
                    raise Invalid(WORKBOOK, field)
                detail = "The body is a zip file, but not an .npz of a log."
                raise Invalid(detail, field, SAVE_AGAIN)
            check_decoded(sum(member.file_size for member in members), field)
            arrays = []
            for member in members:
                field = member.filename.removesuffix(".npy")[:60]
                arrays.append((field, _as_array(_contents(body, member, field), field)))
            return arrays
    except _DAMAGE as error:
        detail = f"The .npz is truncated or damaged at {field}: {shown(str(error), 120)}."
        raise Invalid(detail, field, SAVE_AGAIN) from error


@lru_cache(256)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The runs of an experiment have the same headers, and parsing them outweighs reading one."""
    stream = io.BytesIO(header)
    version = npy.read_magic(stream)
    if version not in _HEADER_READERS:
        raise ValueError(f".npy format {version} is not read")
    return _HEADER_READERS[version](stream)


def _contents(body: bytes, member: zipfile.ZipInfo, field: str) -> memoryview:
    """`ZipFile.read` would copy a stored member, and its zlib is several times slower."""
    start = member.header_offset
    start += _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(body, start))
    data = memoryview(body)[start : start + member.compress_size]
    if member.compress_type == zipfile.ZIP_DEFLATED:
        inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
        data = memoryview(inflater.decompress(data, member.file_size + 1))
    elif member.compress_type != zipfile.ZIP_STORED:
        raise Invalid(f"{field} has a compression that NumPy does not write.", field, SAVE_AGAIN)
    if len(data) != member.file_size or zlib_ng.crc32(data) != member.CRC:
        raise zipfile.BadZipFile("its size or checksum is wrong")
    return data


def _as_array(data: memoryview, field: str) -> Array:
    # A header is one line, after ten bytes that may hold a newline of their own.
    head = bytes(data[:MAX_HEADER_BYTES])
    start = head.find(b"\n", 10) + 1 or MAX_HEADER_BYTES
    shape, fortran, dtype = _parsed(head[:start])
    if dtype.hasobject:
        fix = "Use plain arrays of numbers or strings, and json.dumps(config) for the config."
        raise Invalid(f"{field} holds pickled objects, which are never loaded.", field, fix)
    if dtype.kind not in "biufSU" or dtype.itemsize == 0:
        raise Invalid(f"{field} has dtype {shown(dtype)}, not real numbers or text.", field)
    size, held = math.prod(shape) * dtype.itemsize, len(data) - start
    if size != held or min(shape, default=0) < 0:
        detail = f"The header of {field} claims shape {shown(shape)}, but it has {held:,} bytes."
        raise Invalid(detail, field, SAVE_AGAIN)
    array = np.ndarray(shape, dtype, data, start, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=not array.flags.aligned)
