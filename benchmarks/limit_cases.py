"""The cases of limits.py. Inputs are made a piece at a time, since a child's peak memory starts at its parent's."""

import gzip
import json
import struct
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

from xxhash import xxh3_128_intdigest

MIB = 1 << 20
Request = tuple[str, str, bytes]
Pieces = Callable[[], Iterable[bytes]]

WINDOW = "window --time t --tumbling 10"
WIDE = "--time t --sliding 100000 --slide 1"
WIDE_CONFIG = {"window": {"kind": "sliding", "size": 100_000, "slide": 1}}
SERVE = "serve --listen 127.0.0.1:0 --store memory:"
TOO_WIDE = "5,000,000 windows"
TOO_LONG = "longer than 16 MiB"


@dataclass
class Case:
    name: str
    command: str
    status: int
    """Of the process, or of the last request to a server."""
    says: str
    stdin: Pieces = tuple
    requests: Callable[[], Iterable[Request]] = tuple
    setup: tuple[str, ...] = ()
    """Commands to run first, each on one record."""
    prepare: Callable[[], object] = tuple
    reads_output: bool = False
    gib: int = 1


def filled(start: bytes, byte: bytes, count: int, end: bytes = b"") -> Pieces:
    return lambda: chain([start], repeat(byte * MIB, count // MIB), [byte * (count % MIB) + end])


def text(content: str) -> Pieces:
    return lambda: [content.encode()]


def times(count: int, step: int) -> str:
    return "t\n" + "".join(f"{nth * step}\n" for nth in range(count))


def transaction(name: str, moments: Iterable[int]) -> dict[str, object]:
    events = ({"id": f"{name}-{nth}", "key": "k", "at": at, "value": 1} for nth, at in enumerate(moments))
    return {"id": name, "kind": "transaction", "changes": [{"op": "put", "event": event} for event in events]}


def request(count: int, step: int) -> str:
    commands = [transaction("t", (nth * step for nth in range(count)))]
    return json.dumps({"schema_version": 1, "config": WIDE_CONFIG, "commands": commands})


def checkpoint(count: int, version: int) -> str:
    commands = [transaction(f"t{nth}", [nth * 100_000]) for nth in range(count)]
    head = {"format": "tideweave-checkpoint", "schema_version": 1, "config": WIDE_CONFIG}
    return json.dumps({**head, "commands": commands, "version": version, "watermark": 0})


def post(job: dict[str, str], body: Callable[[], bytes], query: str = "") -> Callable[[], list[Request]]:
    definition = json.dumps({"time": "t", **job}).encode()
    return lambda: [("PUT", "/v1/tables/t", definition), ("POST", f"/v1/tables/t/events{query}", body())]


def one(method: str, route: str, body: Pieces) -> Callable[[], list[Request]]:
    return lambda: [(method, route, b"".join(body()))]


def records() -> Iterator[Case]:
    def record(size: int) -> Pieces:
        return filled(b'{"t":1}\n{"t":1,"x":"', b"x", size - 14, b'"}\n')

    def nested(depth: int) -> Pieces:
        return text('{"t":1}\n{"t":1,"x":' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n")

    yield Case("record: 16 MiB", WINDOW, 0, "applied 2", record(16 * MIB))
    yield Case("record: a byte more", WINDOW, 1, TOO_LONG, record(16 * MIB + 1))
    yield Case("record: a CSV line of 2 GiB", WINDOW, 1, TOO_LONG, filled(b"t\n1\n", b"x", 2048 * MIB))
    yield Case("record: a first line of 2 GiB", WINDOW, 2, "16 MiB", filled(b"", b"x", 2048 * MIB))
    yield Case("record: a quote open for 2 GiB", WINDOW, 1, TOO_LONG, filled(b't\n1\n"', b"x", 2048 * MIB))
    yield Case("record: an array element of 2 GiB", WINDOW, 1, TOO_LONG, filled(b'[{"t":1},{"x":"', b"x", 2048 * MIB))
    yield Case("record: a header of 15 million columns", WINDOW, 0, "applied 1", filled(b"t", b",", 15 * MIB, b"\n1\n"))
    yield Case("nesting: 128", WINDOW, 0, "applied 2", nested(128))
    yield Case("nesting: 129", WINDOW, 1, "too-deep", nested(129))
    yield Case("nesting: 5 million", WINDOW, 1, "too-deep", nested(5_000_000))
    yield Case("number: 10^20", f"{WINDOW} --agg sum:v", 1, "bad-number", text("t,v\n1,1\n1,1e20\n"))
    yield Case(
        "number: 15 million digits", f"{WINDOW} --agg sum:v", 1, "bad-number", filled(b"t,v\n1,1\n1,", b"9", 15 * MIB)
    )
    yield Case("time: the year 9999", f"{WINDOW}s", 1, "1 to 9998", text("t\n2026-01-01\n9999-06-01\n"))
    yield Case("protocol: nesting of 5 million", "run -", 2, "24", filled(b"", b"[", 5_000_000))
    yield Case("protocol: a request of 2 GiB", "run -", 2, "1 GiB", filled(b"", b" ", 2048 * MIB), gib=3)
    yield Case("protocol: a line of 2 GiB", "stream", 2, "1 GiB", filled(b"", b"x", 2048 * MIB), gib=3)
    yield Case("verify: a line of 2 GiB", "verify", 2, "1 GiB", filled(b"", b"x", 2048 * MIB), gib=3)


def fan_out() -> Iterator[Case]:
    apart, together, wide = times(1000, 100_000), times(1000, 0), {"sliding": "100000", "slide": "1"}
    table, ingest = (f"table create t {WIDE}",), "table ingest t"
    config, commands = json.dumps({"config": WIDE_CONFIG}), json.loads(request(1000, 100_000))["commands"]
    yield Case("fan-out: 100,001", "window --time t --sliding 100001 --slide 1", 2, "the limit is 100000")
    yield Case("fan-out: 10^18", f"window --time t --sliding {10**18} --slide 1", 2, "the limit is 100000")
    yield Case("fan-out: window, 100 events", f"window {WIDE}", 0, "wrote 10000000 rows", text(times(100, 100_000)))
    changes = f"window {WIDE} --emit changes"
    yield Case("fan-out: changes, 30 events", f"{changes} --max-delay 0", 0, "applied 30", text(times(30, 100_000)))
    yield Case("fan-out: changes, 30 events, no watermark", changes, 0, "applied 30", text(times(30, 100_000)), gib=4)
    yield Case("fan-out: run, 10 events", "run -", 0, "accepted", text(request(10, 100_000)), reads_output=True, gib=2)
    yield Case("fan-out: run, 1,000 events", "run -", 1, TOO_WIDE, text(request(1000, 100_000)), reads_output=True)
    yield Case("fan-out: run, 1,000 at one time", "run -", 1, TOO_WIDE, text(request(1000, 0)), reads_output=True)
    lines = text(f"{config}\n{json.dumps(commands[0])}\n")
    yield Case("fan-out: stream, 1,000 events", "stream", 1, TOO_WIDE, lines, reads_output=True)
    yield Case("fan-out: ingest, 50 events", ingest, 0, "applied 50", text(times(50, 100_000)), setup=table, gib=8)
    yield Case("fan-out: ingest, 51 events", ingest, 2, TOO_WIDE, text(times(51, 100_000)), setup=table)
    yield Case("fan-out: post, 1,000 events", SERVE, 413, TOO_WIDE, requests=post(wide, apart.encode))
    again = ("POST", "/v1/tables/t/events", together.encode())
    atomic = post(wide, together.encode, "?atomic=true")
    yield Case("fan-out: posts, 1,000 at one time", SERVE, 200, '"applied":1000', requests=lambda: [*atomic(), again])
    for name, body in ("40 events", request(40, 100_000)), ("a checkpoint of 1,000", checkpoint(1000, 1000)):
        yield Case(f"fan-out: replay, {name}", SERVE, 413, "64 MiB", requests=one("POST", "/v1/replay", text(body)))


def gzipped(start: bytes, piece: bytes, count: int) -> bytes:
    return gzip.compress(start) + gzip.compress(piece) * count


def zstd(window_log: int, blocks: int) -> bytes:
    """A header line, then that many blocks of 128 KiB of one byte."""
    head = b"\x28\xb5\x2f\xfd\0" + bytes([(window_log - 10) << 3]) + (4 << 3).to_bytes(3, "little") + b"t\n1\n"
    return head + ((128 << 13 | 2).to_bytes(3, "little") + b"x") * blocks + b"\1\0\0"


def parquet(rows: int, width: int, options: str) -> Callable[[], object]:
    """Writes a file whose rows all have the same long key."""
    code = (
        "import pyarrow as a, pyarrow.parquet as p\n"
        f"k = a.DictionaryArray.from_arrays(a.array([0] * {rows}, a.int32()), ['x' * {width}])\n"
        f"p.write_table(a.table({{'t': [1] * {rows}, 'k': k}}), 'in.parquet', compression='zstd', {options})"
    )
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def bombs() -> Iterator[Case]:
    line = gzipped(b"t\n1\n", b"x" * MIB, 2048)
    yield Case("bomb: gzip, a line of 2 GiB", WINDOW, 1, TOO_LONG, lambda: [line])
    yield Case(
        "bomb: gzip, 50 million records",
        WINDOW,
        0,
        "applied 50000000",
        lambda: [gzipped(b"t\n", b"1\n" * 500_000, 100)],
    )
    yield Case("bomb: gzip twice", WINDOW, 1, TOO_LONG, lambda: [gzip.compress(line)])
    yield Case("bomb: gzip three times", WINDOW, 2, "three times", lambda: [gzip.compress(gzip.compress(line))])
    yield Case("bomb: zstd, a line of 2 GiB, a window of 128 MiB", WINDOW, 1, TOO_LONG, lambda: [zstd(27, 16384)])
    yield Case("bomb: zstd, a window of 2 GiB", WINDOW, 2, "128 MiB", lambda: [zstd(31, 16384)])
    keyed = f"{WINDOW} --key k in.parquet"
    yield Case("bomb: Parquet, 8 GiB from a dictionary", keyed, 0, "applied 8192", prepare=parquet(8192, MIB, ""))
    page = parquet(1, 1200 * MIB, "write_statistics=False")
    yield Case("bomb: Parquet, a value of 1.2 GiB", keyed, 2, "longer than 16 MiB", prepare=page)
    tumbling, most = {"tumbling": "10"}, "64 MiB and 1,000,000 records"
    yield Case("bomb: post, a line of 2 GiB", SERVE, 413, most, requests=post(tumbling, lambda: line))
    many = post(tumbling, lambda: gzipped(b"t\n", b"1\n" * 500_000, 2000))
    yield Case("bomb: post, a billion records", SERVE, 413, most, requests=many)


def sizes() -> Iterator[Case]:
    tumbling = {"tumbling": "10"}
    yield Case(
        "post: 1,000,000 records",
        SERVE,
        200,
        '"applied":1000000',
        requests=post(tumbling, lambda: b"t\n" + b"1\n" * 10**6),
    )
    yield Case(
        "post: a record more", SERVE, 413, "1,000,000", requests=post(tumbling, lambda: b"t\n1\n" + b"1\n" * 10**6)
    )
    yield Case(
        "post: a body past 16 MiB", SERVE, 413, "16 MiB", requests=post(tumbling, lambda: b"\n" * (16 * MIB + 1))
    )
    yield Case(
        "replay: past 4 MiB", SERVE, 413, "4 MiB", requests=one("POST", "/v1/replay", filled(b"", b" ", 4 * MIB + 1))
    )
    yield Case("table: a name of 201 bytes", f"table create {'n' * 201} --time t --tumbling 1", 2, "200")
    yield Case("store: a name of 513 bytes", f"log append {'n' * 513}", 2, "512", text("a\n"))
    yield Case("store: a key of 1,024 bytes", f"latest put {'k' * 1024} --at 1 --value 1", 0, "")
    yield Case("store: a key of 1,025 bytes", f"latest put {'k' * 1025} --at 1 --value 1", 2, "1024")
    yield Case("store: a value nested 50,000 deep", f"latest put k --at 1 --value {'[' * 50_000}", 2, "recursion")
    yield Case("store: a TTL past 1,000 years", "latest put k --at 1 --value 1 --ttl 366001d", 2, "1,000 years")
    yield Case("store: a line of 16 MiB", "log append t", 0, "", filled(b"", b"x", 16 * MIB, b"\n"))
    yield Case("store: a line of 2 GiB", "log append t", 2, "16 MiB", filled(b"", b"x", 2048 * MIB))


def sealed(content: bytes) -> bytes:
    return content + xxh3_128_intdigest(content).to_bytes(16, "little")


def lie_in_segment() -> None:
    (path,) = Path("old").glob("*/*.segment")
    content = path.read_bytes()[:-16]
    path.write_bytes(sealed(content[:34] + b"\xff" * 4 + content[38:]))


def lie_in_backup(change: Callable[[bytes], bytes], length: int | None = None) -> Callable[[], object]:
    """Changes the first frame, which has the name, the definition with a snapshot in it, and the floor."""

    def prepare() -> None:
        content = Path("backup").read_bytes()
        end = 16 + struct.unpack_from("<Q", content, 8)[0]
        head = sealed(change(content[16 : end - 16]))
        Path("backup").write_bytes(content[:8] + struct.pack("<Q", length or len(head)) + head + content[end:])

    return prepare


def lies() -> Iterator[Case]:
    huge = b"\x80" * 8 + b"\x08"  # 2^59, as a varint

    def snapshot_keys(head: bytes) -> bytes:
        """Overwrites its end with a count of keys that are not there, so that no outer length changes."""
        start = head.index(b"retide\0S")
        end = start + struct.unpack_from("<Q", head, len(head) - 9)[0]
        state = head[start : end - 16]
        return head[:start] + sealed(state[:-24] + b"\0" * 6 + huge + b"\0" * 9) + head[end:]

    setup = ("table create t --time t --tumbling 10", "table ingest t", "table backup t --to backup")
    for name, says, prepare in [
        ("a backup, about a frame's length", "damaged", lie_in_backup(bytes, 1 << 60)),
        ("a backup, about a name's length", "damaged", lie_in_backup(lambda head: head[:6] + huge + head[7:])),
        ("a backup, about its floor", "damaged", lie_in_backup(lambda head: head[:-1] + huge)),
        ("a snapshot, about its length", "corrupt", lie_in_backup(lambda head: head[:-9] + b"\x7f" * 8 + b"\0")),
        ("a snapshot, about its keys", "corrupt", lie_in_backup(snapshot_keys)),
    ]:
        yield Case(f"lie: {name}", "table restore backup --store memory:", 2, says, setup=setup, prepare=prepare)
    archived = ("log append t", "log archive t --to old --keep 0")
    yield Case("lie: a segment, about a length", "log read t", 2, "malformed", setup=archived, prepare=lie_in_segment)
    yield Case("lie: a checkpoint, about its version", "resume -", 2, "replay to", text(checkpoint(1, 1 << 62)))


def cases() -> Iterator[Case]:
    return chain(records(), fan_out(), bombs(), sizes(), lies())
