CREATE TABLE @format (version BIGINT NOT NULL);
INSERT INTO @format VALUES (1);
CREATE TABLE @sequences (name TEXT PRIMARY KEY, last BIGINT NOT NULL);
INSERT INTO @sequences VALUES ('lease_token', 0), ('message', 0);

CREATE TABLE @latest (
    key BYTEA PRIMARY KEY, kind BYTEA NOT NULL, event_time BYTEA NOT NULL, received_at BYTEA NOT NULL,
    operation_id BYTEA, operation_fingerprint BYTEA, value BYTEA, reason BYTEA, expires_at BIGINT
);
CREATE INDEX #latest_by_expiry ON @latest (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE @kv (key BYTEA PRIMARY KEY, expires_at BIGINT, value BYTEA NOT NULL);
CREATE INDEX #kv_by_expiry ON @kv (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE @counters (key BYTEA PRIMARY KEY, total BIGINT NOT NULL);
CREATE TABLE @reservations (
    key BYTEA NOT NULL, id BIGINT NOT NULL, amount BIGINT NOT NULL, expires_at BIGINT, PRIMARY KEY (key, id)
);
CREATE INDEX #reservations_by_key ON @reservations (key, expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX #reservations_by_expiry ON @reservations (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE @queued (
    queue TEXT NOT NULL, rank BIGINT NOT NULL, ts BIGINT NOT NULL, arrival BIGINT NOT NULL, payload BYTEA NOT NULL,
    PRIMARY KEY (queue, rank, ts, arrival)
);

CREATE TABLE @leases (key BYTEA PRIMARY KEY, token BIGINT NOT NULL, expires_at BIGINT NOT NULL, value BYTEA NOT NULL);
CREATE INDEX #leases_by_expiry ON @leases (expires_at);

CREATE TABLE @messages (
    key BIGINT PRIMARY KEY, channel TEXT NOT NULL, expires_at BIGINT NOT NULL, payload BYTEA NOT NULL
);
CREATE INDEX #messages_by_expiry ON @messages (expires_at);

CREATE TABLE @topics (
    name TEXT PRIMARY KEY, id BIGINT NOT NULL, last_seq BIGINT NOT NULL, last_created_at BIGINT NOT NULL,
    floor BIGINT NOT NULL, floor_created_at BIGINT NOT NULL, appended_bytes BIGINT NOT NULL,
    largest_entry BIGINT NOT NULL, archive_through BIGINT, archive_floor BIGINT, archive_floor_created_at BIGINT,
    archive_location TEXT
);
CREATE TABLE @entries (
    topic BIGINT NOT NULL, seq BIGINT NOT NULL, created_at BIGINT NOT NULL, payload BYTEA NOT NULL,
    PRIMARY KEY (topic, seq)
);
CREATE TABLE @stamps (
    topic BIGINT NOT NULL, created_at BIGINT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (topic, created_at)
);
CREATE TABLE @dropped_topics (id BIGINT PRIMARY KEY);

CREATE TABLE @records (name TEXT NOT NULL, key BYTEA NOT NULL, value BYTEA NOT NULL, PRIMARY KEY (name, key));
