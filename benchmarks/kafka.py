#!/usr/bin/env python3
"""Compares ingesting from Kafka with ingesting the same records from a file: kafka.py RETIDE FOLDER BROKER [ROUNDS].

FOLDER comes from workload.py. BROKER is the path of retide-testbed, which is then started, or else HOST:PORT.
The topic has 8 partitions and lz4 compression, and a record's key chooses its partition.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from tables import JOB, run

PARTITIONS = 8
WORKLOADS = {
    "corrections.ndjson": JOB,
    "events.ndjson": "--key key --time at --agg count,sum:value --tumbling 1h --max-delay 5s",
}


@contextlib.contextmanager
def address_of(broker: str) -> Iterator[str]:
    if not Path(broker).is_file():
        yield broker
        return
    with subprocess.Popen([broker, "kafka"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as testbed:
        assert testbed.stdout
        yield testbed.stdout.readline().strip()


def load(address: str, file: Path) -> tuple[str, int]:
    """Writes a file's lines to a new topic. It returns the topic's URL, and how many there are."""
    topic = f"retide-bench-{uuid.uuid4().hex}"
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    producer = Producer({"bootstrap.servers": address, "compression.codec": "lz4", "linger.ms": 50})
    count = 0
    with file.open("rb") as lines:
        for count, line in enumerate(lines, 1):
            producer.produce(topic, line.rstrip(), json.loads(line)["key"])
            if count % 50_000 == 0:
                producer.flush()
    producer.flush()
    return f"kafka://{address}/{topic}", count


def ingest(table: str, job: str, source: str) -> tuple[float, float, bytes]:
    """The seconds, the peak memory in MB, and the rows."""
    run(f"{table} drop bench")
    run(f"{table} create bench {job}")
    seconds, memory = run(f"{table} ingest bench {source}")
    return seconds, memory, subprocess.run(f"{table} rows bench".split(), capture_output=True, check=True).stdout


def main(retide: str, folder: str, broker: str, rounds: str = "3") -> None:
    with address_of(broker) as address, tempfile.TemporaryDirectory(dir=folder) as scratch:
        table = f"{retide} table --store {scratch}/store.db"
        for name, job in WORKLOADS.items():
            file = Path(folder) / name
            url, count = load(address, file)
            rates = []
            results = [[ingest(table, job, source) for source in (str(file), url)] for _ in range(int(rounds))]
            for source, runs in zip(("file", "Kafka"), zip(*results, strict=True), strict=True):
                seconds, memory = (statistics.median(result[part] for result in runs) for part in (0, 1))
                rates.append(count / seconds)
                print(f"{name} from {source}: {seconds:.2f} s, {rates[-1]:,.0f} records/s, {memory:.0f} MB")
            assert len({rows for pair in results for *_, rows in pair}) == 1, "the rows differ"
            print(f"{name}: Kafka has {rates[1] / rates[0]:.2f} of the file's rate, and the same rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
