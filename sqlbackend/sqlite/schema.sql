-- anylock's tables for SQLite, format 1. Times are microseconds since 1970.

CREATE TABLE IF NOT EXISTS anylock_format (
    version INTEGER PRIMARY KEY
) STRICT;

-- The last ticket drawn. SQLite has one writer at a time, so only stripe 0 exists.
CREATE TABLE IF NOT EXISTS anylock_stripe (
    stripe INTEGER PRIMARY KEY,
    ticket INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS anylock_claim (
    id       TEXT    PRIMARY KEY,
    queue    BLOB    NOT NULL, -- the namespace, a colon and the name
    turn     INTEGER NOT NULL, -- 0 holds, above 0 waits, -1 is a tombstone
    capacity INTEGER NOT NULL, -- 1 exclusive, n permits, 2^63-1 shared
    ticket   INTEGER NOT NULL, -- the order of arrival, and the token
    owner    BLOB    NOT NULL,
    since    INTEGER NOT NULL,
    expires  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS anylock_claim_queue ON anylock_claim (queue, turn, capacity);

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue BLOB    PRIMARY KEY,
    mark  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

INSERT OR IGNORE INTO anylock_format (version) VALUES (1);
