CREATE SCHEMA golden;
CREATE TABLE golden.counters (
    key bytea NOT NULL,
    total bigint NOT NULL
);
CREATE TABLE golden.dropped_topics (
    id bigint NOT NULL
);
CREATE TABLE golden.entries (
    topic bigint NOT NULL,
    seq bigint NOT NULL,
    created_at bigint NOT NULL,
    payload bytea NOT NULL
);
ALTER TABLE ONLY golden.entries ALTER COLUMN payload SET STORAGE EXTERNAL;
CREATE TABLE golden.format (
    version bigint NOT NULL
);
CREATE TABLE golden.kv (
    key bytea NOT NULL,
    expires_at bigint,
    value bytea NOT NULL
);
CREATE TABLE golden.latest (
    key bytea NOT NULL,
    kind bytea NOT NULL,
    event_time bytea NOT NULL,
    received_at bytea NOT NULL,
    operation_id bytea,
    operation_fingerprint bytea,
    value bytea,
    reason bytea,
    expires_at bigint
);
CREATE TABLE golden.leases (
    key bytea NOT NULL,
    token bigint NOT NULL,
    expires_at bigint NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE golden.messages (
    key bigint NOT NULL,
    channel text NOT NULL,
    expires_at bigint NOT NULL,
    payload bytea NOT NULL
);
CREATE TABLE golden.queued (
    queue text NOT NULL,
    rank bigint NOT NULL,
    ts bigint NOT NULL,
    arrival bigint NOT NULL,
    payload bytea NOT NULL
);
CREATE TABLE golden.records (
    name text NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL
);
ALTER TABLE ONLY golden.records ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE TABLE golden.reservations (
    key bytea NOT NULL,
    id bigint NOT NULL,
    amount bigint NOT NULL,
    expires_at bigint
);
CREATE TABLE golden.sequences (
    name text NOT NULL,
    last bigint NOT NULL
);
CREATE TABLE golden.stamps (
    topic bigint NOT NULL,
    created_at bigint NOT NULL,
    seq bigint NOT NULL
);
CREATE TABLE golden.topics (
    name text NOT NULL,
    id bigint NOT NULL,
    last_seq bigint NOT NULL,
    last_created_at bigint NOT NULL,
    floor bigint NOT NULL,
    floor_created_at bigint NOT NULL,
    appended_bytes bigint NOT NULL,
    largest_entry bigint NOT NULL,
    archive_through bigint,
    archive_floor bigint,
    archive_floor_created_at bigint,
    archive_location text
);
INSERT INTO golden.counters VALUES ('\x636f756e746572', 30);
INSERT INTO golden.entries VALUES (1791324973902345220, 2, 1798189162831, '\x32');
INSERT INTO golden.entries VALUES (1791324973902345220, 3, 1798189162831, '\x33');
INSERT INTO golden.entries VALUES (1791324973902345220, 4, 1798189162831, '\x34');
INSERT INTO golden.entries VALUES (1791324973902345220, 5, 1798189162831, '\x35');
INSERT INTO golden.entries VALUES (1791324973902345220, 6, 1798189162831, '\x36');
INSERT INTO golden.format VALUES (1);
INSERT INTO golden.kv VALUES ('\x6b6579', 30180589162823, '\x76616c7565');
INSERT INTO golden.kv VALUES ('\x68656c64', NULL, '\x31373931333234393733393032333435323139');
INSERT INTO golden.latest VALUES ('\x6c697665', '\x757073657274', '\x35', '\x31373938313839313632383230', '\x6f70', '\x64383561376635646563383036666134393066623931326265613235333261353261643336353562343361326161393066333061616266633263383030323863', '\x37', NULL, 30180589162821);
INSERT INTO golden.latest VALUES ('\x656e646564', '\x7465726d696e616c', '\x39323233333732303336383534373735383037', '\x31373938313839313632383232', NULL, NULL, NULL, '\x776879', NULL);
INSERT INTO golden.leases VALUES ('\x6c65617365', 1798189162828000, 30180589162828, '\x686f6c646572');
INSERT INTO golden.queued VALUES ('queue', 0, 1, 0, '\x7365636f6e64');
INSERT INTO golden.queued VALUES ('queue', -2, -2, 0, '\x6669727374');
INSERT INTO golden.records VALUES ('records', '\x6b6579', '\x76616c7565');
INSERT INTO golden.records VALUES ('topic', '\x18dc1092aabc340463637572736f72', '\x0000000000000003');
INSERT INTO golden.reservations VALUES ('\x636f756e746572', 1791324973902345219, 30, 30180589162824);
INSERT INTO golden.sequences VALUES ('message', 0);
INSERT INTO golden.sequences VALUES ('lease_token', 1798189162828000);
INSERT INTO golden.stamps VALUES (1791324973902345220, 1798189162831, 1);
INSERT INTO golden.topics VALUES ('topic', 1791324973902345220, 6, 1798189162831, 1, 1798189162831, 6, 1, NULL, NULL, NULL, NULL);
ALTER TABLE ONLY golden.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (key);
ALTER TABLE ONLY golden.dropped_topics
    ADD CONSTRAINT dropped_topics_pkey PRIMARY KEY (id);
ALTER TABLE ONLY golden.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (topic, seq);
ALTER TABLE ONLY golden.kv
    ADD CONSTRAINT kv_pkey PRIMARY KEY (key);
ALTER TABLE ONLY golden.latest
    ADD CONSTRAINT latest_pkey PRIMARY KEY (key);
ALTER TABLE ONLY golden.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (key);
ALTER TABLE ONLY golden.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (key);
ALTER TABLE ONLY golden.queued
    ADD CONSTRAINT queued_pkey PRIMARY KEY (queue, rank, ts, arrival);
ALTER TABLE ONLY golden.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY golden.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (key, id);
ALTER TABLE ONLY golden.sequences
    ADD CONSTRAINT sequences_pkey PRIMARY KEY (name);
ALTER TABLE ONLY golden.stamps
    ADD CONSTRAINT stamps_pkey PRIMARY KEY (topic, created_at);
ALTER TABLE ONLY golden.topics
    ADD CONSTRAINT topics_pkey PRIMARY KEY (name);
CREATE INDEX kv_by_expiry ON golden.kv USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX latest_by_expiry ON golden.latest USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX leases_by_expiry ON golden.leases USING btree (expires_at);
CREATE INDEX messages_by_expiry ON golden.messages USING btree (expires_at);
CREATE INDEX reservations_by_expiry ON golden.reservations USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX reservations_by_key ON golden.reservations USING btree (key, expires_at) WHERE (expires_at IS NOT NULL);
