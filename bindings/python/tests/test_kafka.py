"""The command against Kafka, with confluent-kafka as the other side.

KAFKA=HOST:PORT runs these on a broker of your own, where they create topics whose names start with retide-test.
KILLS=100 kills more often.
"""

import asyncio
import contextlib
import json
import os
import random
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient, NewTopic

KILLS = int(os.environ.get("KILLS", "10"))
# The limit only keeps a failing test from hanging.
LIMIT = 120
PASSWORD = "s3cr@t"
START = 1_700_000_000_000


@contextlib.contextmanager
def started_broker(*arguments):
    command = ["retide-testbed", "kafka", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as testbed:
        yield testbed.stdout.readline().strip()


@pytest.fixture(scope="module")
def broker():
    with contextlib.nullcontext(os.environ["KAFKA"]) if "KAFKA" in os.environ else started_broker() as address:
        yield address


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Topic:
    def __init__(self, broker, partitions, **properties):
        self.name = f"retide-test-{uuid.uuid4().hex}"
        self.url = f"kafka://{broker}/{self.name}"
        self.partitions = partitions
        self.properties = {"bootstrap.servers": broker, "enable.metrics.push": False, **properties}
        admin = AdminClient(self.properties)
        admin.create_topics([NewTopic(self.name, partitions)])[self.name].result(LIMIT)

    def producer(self, **properties):
        return Producer(self.properties | properties)

    def write(self, records):
        producer = self.producer()
        for partition, record in records:
            producer.produce(self.name, json.dumps(record), partition=partition)
        assert producer.flush(LIMIT) == 0

    def consumer(self, group="retide-test"):
        properties = {"group.id": group, "isolation.level": "read_committed", "enable.partition.eof": True}
        return contextlib.closing(Consumer(self.properties | properties | {"enable.auto.commit": False}))

    def messages(self):
        messages, unfinished = [], set(range(self.partitions))
        with self.consumer() as consumer:
            consumer.assign([TopicPartition(self.name, partition, OFFSET_BEGINNING) for partition in unfinished])
            while unfinished:
                message = consumer.poll(LIMIT)
                if message.error():
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    unfinished.discard(message.partition())
                else:
                    messages.append(message)
        return messages


def run(command, stdin="", status=0, **options):
    ran = subprocess.run(
        ["retide", *command.split()], input=stdin, capture_output=True, text=True, timeout=LIMIT, **options
    )
    assert ran.returncode == status, ran.stderr
    return ran


def lines(command):
    return [json.loads(line) for line in run(command).stdout.splitlines()]


def ndjson(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def status():
    return lines("table status t")[0]


def eventually(is_so):
    deadline = time.monotonic() + LIMIT
    while not (answer := is_so()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(["retide", *command.split()], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def repeating(action):
    """Calls `action` again and again on another thread."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            repeats.result()


def kill_repeatedly(command, progress):
    """Most kills come soon after the command has got further, and so in the middle of its work."""
    rng = random.Random(1)
    for kill in range(KILLS):
        with running(command) as process:
            if kill % 5:
                before = progress()
                eventually(lambda before=before: process.poll() is not None or progress() != before)
            time.sleep(rng.uniform(0, 0.15))
            assert process.poll() is None


def test_a_killed_ingest_counts_each_committed_record_once(broker):
    topic, rng = Topic(broker, 4), random.Random(2)
    # There is no id, so a record that was read twice would be counted twice.
    run("table create t --time t --tumbling 100 --agg count,sum:t")
    producer = topic.producer(**{"transactional.id": topic.name})
    producer.init_transactions(LIMIT)
    committed = []

    def transaction():
        numbers = range(len(committed), len(committed) + rng.randint(1, 100))
        producer.begin_transaction()
        for number in numbers:
            producer.produce(topic.name, json.dumps({"t": number}), partition=rng.randrange(4))
        assert producer.flush(LIMIT) == 0
        if rng.random() < 0.3:
            producer.abort_transaction(LIMIT)
        else:
            producer.commit_transaction(LIMIT)
            committed.extend(numbers)
        time.sleep(0.01)

    with repeating(transaction):
        kill_repeatedly(f"table ingest t {topic.url} --follow --commit-records 50", lambda: status()["version"])
    assert status()["summary"]["read"] > 0
    # A broker writes a transaction's markers a moment after it has answered.
    eventually(lambda: len(topic.messages()) == len(committed))
    run(f"table ingest t {topic.url} --kafka-group {topic.name}")

    windows = [committed[start : start + 100] for start in range(0, len(committed), 100)]
    assert [(row["count"], row["sum_t"]) for row in lines("table rows t")] == [(len(w), sum(w)) for w in windows]
    run("table verify t")
    with topic.consumer(topic.name) as consumer:
        partitions = consumer.committed([TopicPartition(topic.name, number) for number in range(4)], LIMIT)
        assert [found.offset for found in partitions] == [consumer.get_watermark_offsets(p)[1] for p in partitions]


def test_a_killed_sync_publishes_each_version_once(broker):
    topic, rng = Topic(broker, 3), random.Random(3)
    run("table create t --time t --key k --id id --op op --session 10")
    ids = []

    def commit():
        puts = [{"id": f"{len(ids)}-{n}", "k": "k" * rng.randint(1, 8), "t": rng.randrange(5000)} for n in range(30)]
        deletes = [{"id": ids.pop(rng.randrange(len(ids))), "op": "delete"} for _ in range(min(len(ids), 20))]
        ids.extend({put["id"] for put in puts} - set(ids))
        run("table ingest t", ndjson(deletes + puts))

    with topic.consumer() as consumer, repeating(commit):
        first = TopicPartition(topic.name, 0)
        kill_repeatedly(f"table sync t --to {topic.url} --follow", lambda: consumer.get_watermark_offsets(first)[1])
    run(f"table sync t --to {topic.url}")

    def identity(row):
        return row["k"], row["start"], row["end"]

    changelog = [
        (outcome["version"], identity(delta.get("after") or delta["before"]), delta.get("after"))
        for outcome in lines("table changes t")
        for delta in outcome["deltas"]
    ]
    messages = eventually(lambda: len(found := topic.messages()) >= len(changelog) and found)
    published = [
        (int(dict(m.headers())["retide.version"]), identity(json.loads(m.key())), m.value() and json.loads(m.value()))
        for m in messages
    ]
    assert sorted(published, key=lambda change: change[:2]) == sorted(changelog, key=lambda change: change[:2])
    compacted = {key: row for _, key, row in published}
    assert {key: row for key, row in compacted.items() if row} == {identity(r): r for r in lines("table rows t")}
    assert all(message.partition() == murmur2(message.key(), 3) for message in messages)


def test_a_skewed_backlog_has_no_late_record_and_the_rows_of_window(broker):
    topic, rng = Topic(broker, 8), random.Random(4)
    # Each partition has half as many as the one before, over the same hour, and is up to 5 s out of order.
    records = [
        (partition, {"at": START + nth * 3_600_000 // count + rng.randrange(5000), "k": rng.randrange(50), "n": nth})
        for partition, count in enumerate(20_000 >> shift for shift in range(8))
        for nth in range(count)
    ]
    topic.write(records)
    job = "--time at --key k --session 10s --agg count,sum:n"
    run(f"table create t {job} --max-delay 5s")
    assert f"read {len(records)} = applied {len(records)} " in run(f"table ingest t {topic.url}").stderr
    rows = lines("table rows t")
    assert [row.pop("phase") for row in rows].count("final") > 0.9 * len(rows)
    expected = run(f"window {job} --output-format ndjson", ndjson(record for _, record in records)).stdout
    assert rows == [json.loads(line) for line in expected.splitlines()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_an_unreachable_broker_is_an_error():
    url = f"kafka://127.0.0.1:{free_port()}/events"
    run("table create t --time t --tumbling 10")
    for command in [f"ingest t {url}", f"sync t --to {url}"]:
        error = run(f"table {command}", status=2).stderr
        assert error.startswith(f"retide: cannot reach {url}: ") and "refused" in error and error.count("\n") == 1


@pytest.fixture
def secure_broker():
    """A broker that asks for a password, behind TLS with the certificate cert.pem."""
    key = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout key.pem -out cert.pem"
    names = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *key.split(), *names.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    port, stop = listener.getsockname()[1], threading.Event()

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection(*inner.split(":"))
        await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))

    async def serve():
        with contextlib.closing(await asyncio.start_server(forward, sock=listener, ssl=context)):
            await asyncio.to_thread(stop.wait)

    with started_broker(str(port)) as inner, ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, serve())
        yield f"127.0.0.1:{port}"
        stop.set()


def test_tls_and_sasl_come_from_a_file_and_its_secrets_go_nowhere(secure_broker, tmp_path):
    properties = {"security.protocol": "SASL_SSL", "ssl.ca.location": "cert.pem", "sasl.mechanism": "PLAIN"}
    properties |= {"sasl.username": "retide", "sasl.password": PASSWORD}
    topic = Topic(secure_broker, 1, **properties)
    topic.write([(0, {"t": 1})])
    run("table create t --time t --tumbling 10")

    def run_with(command, changes, status):
        settings = properties | {"debug": "all"} | changes
        (tmp_path / "client").write_text("".join(f"{name}={value}\n" for name, value in settings.items() if value))
        ran = run(f"table {command} --kafka-config client", status=status, env=os.environ | {"RETIDE_LOG": "debug"})
        assert "librdkafka" in ran.stderr and PASSWORD not in ran.stderr
        return ran.stderr

    ingest = f"ingest t {topic.url}"
    assert "applied 1" in run_with(ingest, {}, 0)
    assert "is at version 2" in run_with(f"sync t --to {topic.url}-rows", {}, 0)
    # Waiting would not mend these, so a follower fails too.
    assert "retide: cannot log in" in run_with(f"{ingest} --follow", {"sasl.password": f"{PASSWORD}!"}, 2)
    assert "certificate" in run_with(f"{ingest} --follow", {"ssl.ca.location": ""}, 2).split("retide: cannot log in")[1]
    assert all(PASSWORD.encode() not in file.read_bytes() for file in tmp_path.glob("retide.db*"))


@contextlib.contextmanager
def serving():
    with running("serve --listen 127.0.0.1:0 --config retide.toml", stderr=subprocess.PIPE) as server:
        yield server, json.loads(server.stderr.readline())["url"]


def connectors():
    return {connector["name"]: connector for connector in status().get("connectors", [])}


def test_servers_share_the_sources_and_sinks_of_a_file_and_show_their_health(broker, tmp_path):
    source, sink = Topic(broker, 2), Topic(broker, 1)
    (tmp_path / "retide.toml").write_text(f"""
        [[source]]
        table = "t"
        name = "in"
        from = "{source.url}"
        commit_records = 10
        [[source]]
        table = "t"
        name = 'd"own'
        from = "kafka://127.0.0.1:{free_port()}/events"
        [[source]]
        table = "t"
        from = "later.ndjson"
        [[sink]]
        table = "t"
        name = "out"
        to = "{sink.url}"
        [[sink]]
        table = "t"
        to = "copy.db"
        into = "rows"
    """)
    run("table create t --time t --tumbling 10")

    def has_caught_up(count, owner):
        found = status()
        expected = ("running", 0, f"pid {owner.pid}")
        states = [
            (connector["state"], connector["lag"], (connector["owner"] or "").partition(" ")[2])
            for connector in found.get("connectors", [])
            if connector["name"] in ("in", "out", "copy.db rows")
        ]
        return found["summary"]["read"] == count and states == [expected] * 3

    with serving() as (first, _):
        source.write([(0, {"t": 1}), (1, {"t": 2})])
        eventually(lambda: has_caught_up(2, first))
        eventually(lambda: [connectors()[name]["state"] for name in ('d"own', "later.ndjson")] == ["waiting", "failed"])
        assert "cannot reach" in connectors()['d"own']["last_error"]["message"]
        (tmp_path / "later.ndjson").write_text('{"t":3}\n')
        eventually(lambda: has_caught_up(3, first))

        with serving() as (second, url):
            metrics = urllib.request.urlopen(f"{url}/metrics").read().decode()
            assert 'retide_connector_lag{table="t",kind="source",name="in"} 0' in metrics
            assert 'retide_connector_up{table="t",kind="source",name="d\\"own"} 0' in metrics
            assert 'retide_connector_last_error_timestamp_seconds{table="t",kind="source",name="later' in metrics
            assert has_caught_up(3, first)
            first.kill()
            source.write([(0, {"t": 4})])
            eventually(lambda: has_caught_up(4, second))
            second.terminate()
            assert second.wait(LIMIT) == 0

    assert {connector["state"] for connector in connectors().values()} == {"stopped"}
    assert json.loads(sink.messages()[-1].value())["count"] == 4
    run("table ingest t", '{"t":5}')
    assert connectors()["out"]["lag"] == 1


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ('[[source]]\nfrom = "a"', "2: this entry needs the key table"),
        ('[[source]]\ntable = "t"\nfrom = "a"\nsinse = 1', "2: there is no key sinse"),
        ('[[source]]\ntable = "t"\nfrom = "a"\ncommit_records = "hunter2"', "2: commit_records cannot have this value"),
        ('[[source]]\ntable = "t"\nfrom = "kafka://u:hunter2@h:1/t"', "2: a Kafka URL is"),
        ('[[sink]]\ntable = "t"\nto = "postgres://u:hunter2@h/d"', "2: name the SQL table"),
        ('[[sink]]\ntable = "t"\nto = postgres://u:hunter2@h/d', "4: "),
        ('sink = "postgres://u:hunter2@h/d"', "2: "),
        ('[[sinks]]\ntable = "t"', "2: unknown field"),
        ('[[source]]\ntable = "t"\nfrom = "a"\n' * 2, "5: the table has another"),
        ('[[sink]]\ntable = "t"\nto = "kafka://h:1/a"\n[[sink]]\ntable = "u"\nto = "kafka://h:1/a"', "5: another sink"),
        (
            '[[source]]\ntable = "t"\nfrom = "kafka://h:1/a"\n[[sink]]\ntable = "t"\nto = "kafka://h:1/a"',
            "5: the table would read its own rows",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_line(entry, complaint, tmp_path):
    (tmp_path / "retide.toml").write_text(f"# A comment\n{entry}\n")
    error = run("serve --listen 127.0.0.1:0 --config retide.toml", status=2).stderr
    assert error.startswith(f"retide: retide.toml:{complaint}") and "hunter2" not in error
