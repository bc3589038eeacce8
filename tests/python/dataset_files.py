"""Files of datasets, as other tools write them, and ways to read a scan back."""

import io
import struct
import tarfile
import zipfile
from itertools import pairwise

import numpy as np

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def tar_of(members, mode="w", **options):
    """A member is a name and its bytes, or a TarInfo."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, **options) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def megatron_of(sequences, dtype="uint16"):
    """The .bin and the .idx, with a document for each sequence."""
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    count = len(sequences)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, MEGATRON_CODES[dtype], count, count + 1)
    index = header + lengths.tobytes() + offsets.tobytes() + np.arange(count + 1).tobytes()
    return b"".join(np.array(sequence, dtype).tobytes() for sequence in sequences), index


def llmc_of(tokens, dtype="uint16"):
    header = np.zeros(256, "<i4")
    header[:3] = (20240520, 1, len(tokens)) if dtype == "uint16" else (20240801, 7, len(tokens))
    return header.tobytes() + np.array(tokens, dtype).tobytes()


def values_of(batches, name):
    """One field of all batches: numbers, bytes, or lists of numbers."""
    found = []
    for batch in batches:
        if isinstance(batch[name], tuple):
            data, offsets = batch[name]
            parts = [data[first:end] for first, end in pairwise(offsets.tolist())]
            found += [part.tobytes() if data.dtype == "uint8" else part.tolist() for part in parts]
        else:
            found += batch[name].tolist()
    return found


def rows_of(source):
    """All samples, without the fields that a sample lacks."""
    return [{name: value for name, value in row.items() if value is not None} for row in source]
