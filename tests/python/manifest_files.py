"""A loader's manifests, read and generated from the description in docs/internals/formats.md."""

import bisect
import io
import struct

from awscrt.checksums import crc32c
from proxy import Reply

PAGE, BODY = 256 * 1024, 4096
LOCATION, KEY_PLACE, GROUP_KEYS = 24, 16, 16


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def varints(*numbers):
    return b"".join(map(varint, numbers))


class Parsed:
    """A manifest of a stored dataset. Each array is its place in the body, and its length."""

    def __init__(self, data):
        body_bytes, root = struct.unpack_from("<QQ", data, 16)
        self.body = data[BODY : BODY + body_bytes]
        self._root = io.BytesIO(self.body[root:])
        assert self._root.read(self._number()) == b"objects"
        version, self.digest = self._numbers(2)
        assert version == 1
        self.numbers = self._numbers(9)
        self.table, self.overflow, self.keys, self.places = (self._numbers(2) for _ in range(4))
        self.segments = self._root.read(20 * self.numbers[3])
        self.fields, self.members = self._numbers(3), self._numbers(2)

    def _number(self):
        (byte,) = self._root.read(1)
        return byte if byte < 128 else byte - 128 + (self._number() << 7)

    def _numbers(self, count):
        return [self._number() for _ in range(count)]

    def array(self, place, item_bytes):
        return self.body[place[0] :][: place[1] * item_bytes]


class Generated:
    """A manifest of `count` samples in `classes` equal classes, too large for any file here.

    Sample i is the stored object i % n of a real manifest. Its n objects have no fields, and fill
    whole pages with their locations and with the places of their keys.
    """

    def __init__(self, real, count, classes=1000):
        real = Parsed(real)
        keys = real.array(real.keys, 1)
        arrays = [
            (real.array(real.table, LOCATION), count * LOCATION),
            (keys + bytes(-len(keys) % PAGE), len(keys)),
            (real.array(real.places, KEY_PLACE), -(-count // GROUP_KEYS) * KEY_PLACE),
        ]
        self._parts, self._starts, sums = [], [0], b""
        for period, size in arrays:
            assert len(period) % PAGE == 0
            pages = -(-size // PAGE)
            own = self._sums(period)
            sums += (own * (4 * pages // len(own) + 1))[: 4 * pages]
            self._add(period, pages * PAGE)
        table, groups, places, end = self._starts

        numbers = real.numbers.copy()
        numbers[4] = numbers[4] * count // real.table[1]
        root = b"\7objects" + varints(1, real.digest, *numbers, table, count, 0, 0)
        root += varints(groups, len(keys), places, -(-count // GROUP_KEYS))
        root += real.segments + varints(0, 0, 0, 0, 0, classes)
        root += b"".join(b"\6%06d" % label for label in range(classes)) + varint(classes)
        root += b"".join(varints(count // classes, label + 2) for label in range(classes))
        root += bytes(20)
        sums += self._sums(root)
        self._add(root + sums, len(root) + len(sums))
        header = struct.pack("<8sIIQQI", b"TWMANIF", 1, crc32c(sums), end + len(root), end, 0)
        self._parts.insert(0, (header + struct.pack("<I", crc32c(header))).ljust(BODY, b"\0"))
        self._starts = [0, *(BODY + start for start in self._starts)]
        self.size = self._starts[-1]
        self.sent_bytes = 0

    def _add(self, period, size):
        self._parts.append(period)
        self._starts.append(self._starts[-1] + size)

    @staticmethod
    def _sums(data):
        pages = (data[at : at + PAGE] for at in range(0, len(data), PAGE))
        return b"".join(struct.pack("<I", crc32c(page)) for page in pages)

    def read(self, first, end):
        pieces = []
        while first < end:
            number = bisect.bisect(self._starts, first) - 1
            period = self._parts[number]
            at = (first - self._starts[number]) % len(period)
            pieces.append(period[at : at + min(end, self._starts[number + 1]) - first])
            first += len(pieces[-1])
        return b"".join(pieces)

    def answer(self, request):
        """For `proxy.Scripted`, as a web server that has this file."""
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        body = self.read(first, min(last + 1, self.size))
        self.sent_bytes += len(body)
        range_ = f"bytes {first}-{first + len(body) - 1}/{self.size}"
        return Reply(206, body, {"content-range": range_, "etag": '"generated"'})


def damage(path, *offsets):
    with path.open("r+b") as file:
        for offset in offsets:
            file.seek(offset)
            (byte,) = file.read(1)
            file.seek(offset)
            file.write(bytes([byte ^ 1]))
