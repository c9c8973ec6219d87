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
    since    INTEGER NOT NULL, -- when it arrived or, once it holds, was admitted
    expires  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS anylock_claim_queue ON anylock_claim (queue, turn, capacity);

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue BLOB    PRIMARY KEY,
    mark  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- How many holders of a queue have a capacity above 1, which spares a large semaphore
-- a count at each request. Triggers keep it, so it is right whoever changes the claims.
CREATE TABLE IF NOT EXISTS anylock_tally (
    queue   BLOB    PRIMARY KEY,
    holders INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TRIGGER IF NOT EXISTS anylock_tally_insert AFTER INSERT ON anylock_claim
WHEN new.turn = 0 AND new.capacity > 1
BEGIN
    INSERT INTO anylock_tally (queue, holders) VALUES (new.queue, 1) ON CONFLICT DO UPDATE SET holders = holders + 1;
END;

CREATE TRIGGER IF NOT EXISTS anylock_tally_admit AFTER UPDATE OF turn ON anylock_claim
WHEN old.turn <> 0 AND new.turn = 0 AND new.capacity > 1
BEGIN
    INSERT INTO anylock_tally (queue, holders) VALUES (new.queue, 1) ON CONFLICT DO UPDATE SET holders = holders + 1;
END;

CREATE TRIGGER IF NOT EXISTS anylock_tally_delete AFTER DELETE ON anylock_claim
WHEN old.turn = 0 AND old.capacity > 1
BEGIN
    UPDATE anylock_tally SET holders = holders - 1 WHERE queue = old.queue;
    DELETE FROM anylock_tally WHERE queue = old.queue AND holders = 0;
END;

-- Neither of these makes a right tally wrong, so they need no transaction.
DELETE FROM anylock_tally WHERE queue NOT IN (SELECT queue FROM anylock_claim WHERE turn = 0 AND capacity > 1);
INSERT OR REPLACE INTO anylock_tally (queue, holders)
SELECT queue, count(*) FROM anylock_claim WHERE turn = 0 AND capacity > 1 GROUP BY queue;

-- Whoever reads the tally names this index, which is dropped with the triggers.
CREATE INDEX IF NOT EXISTS anylock_claim_tallied ON anylock_claim (queue, expires) WHERE turn = 0 AND capacity > 1;

INSERT OR IGNORE INTO anylock_format (version) VALUES (1);
