-- name: format
SELECT max(version) FROM anylock_format

-- name: list
-- Whole queues from ?1 to ?2, until about 512 rows.
SELECT hex(queue), id, hex(owner), ticket, capacity, since, expires,
       turn = 0, turn >= 0 AND expires > unixepoch('subsec') * 1e6
FROM anylock_claim
WHERE queue BETWEEN unhex(?1) AND (
    SELECT max(queue)
    FROM (SELECT queue FROM anylock_claim WHERE queue BETWEEN unhex(?1) AND unhex(?2) ORDER BY queue LIMIT 512))
ORDER BY queue, ticket

-- name: marks
SELECT hex(queue), mark FROM anylock_mark WHERE queue BETWEEN unhex(?1) AND unhex(?2) ORDER BY queue LIMIT 512

-- name: fronts
-- For each queue in a JSON array: its first waiter's ticket, and whether that
-- waiter or a holder has expired.
SELECT hex(q.queue), front.ticket,
       coalesce(front.expires <= q.now, FALSE)
       OR EXISTS (SELECT 1 FROM anylock_claim WHERE queue = q.queue AND turn = 0 AND expires <= q.now)
FROM (SELECT unhex(value) AS queue, unixepoch('subsec') * 1e6 AS now FROM json_each(?1)) AS q
LEFT JOIN anylock_claim AS front
    ON front.id = (SELECT id FROM anylock_claim WHERE queue = q.queue AND turn > 0 ORDER BY turn LIMIT 1)

-- name: expired
-- The queues of up to 512 expired rows, and one more row unless the table is empty.
SELECT hex(queue), TRUE
FROM (SELECT queue FROM anylock_claim WHERE expires <= (SELECT unixepoch('subsec') * 1e6) LIMIT 512) AS page
UNION ALL
SELECT '', FALSE FROM (SELECT 1 AS one FROM anylock_claim LIMIT 1) AS sample

-- name: file
SELECT file FROM pragma_database_list WHERE name = 'main'

-- name: settings
SELECT (SELECT file FROM pragma_database_list WHERE name = 'main'), journal_mode, synchronous
FROM pragma_journal_mode, pragma_synchronous

-- name: draw ticket
-- Following the clock keeps tickets rising even if the file is lost.
INSERT INTO anylock_stripe (stripe, ticket) VALUES (0, ?1)
ON CONFLICT DO UPDATE SET ticket = max(ticket + 1, ?1)
RETURNING ticket

-- name: survey
-- Whether the ID is taken, whether the queue has claims, and its first and last turn.
SELECT EXISTS (SELECT 1 FROM anylock_claim WHERE id = ?2),
       EXISTS (SELECT 1 FROM anylock_claim WHERE queue = ?1 AND turn >= 0),
       coalesce((SELECT min(turn) FROM anylock_claim WHERE queue = ?1 AND turn > 0), 1),
       coalesce((SELECT max(turn) FROM anylock_claim WHERE queue = ?1 AND turn > 0), 0)

-- name: count waiters
SELECT count(*) FROM anylock_claim WHERE queue = ?1 AND turn > 0 AND expires > ?2

-- name: insert
INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
VALUES (?1, ?2, ?3, ?4, ?5, coalesce(?6, x''), ?7, ?8)

-- name: bury
INSERT OR IGNORE INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
VALUES (?1, ?2, -1, 0, 0, x'', ?3, ?4)

-- name: extend
UPDATE anylock_claim SET expires = ?4
WHERE id = ?1 AND queue = ?2 AND turn >= 0 AND expires > ?3
RETURNING ticket, turn

-- name: unbury
DELETE FROM anylock_claim WHERE id = ?1 AND turn < 0

-- name: replace
UPDATE OR IGNORE anylock_claim SET id = ?2 WHERE id = ?1 RETURNING ticket

-- name: is live
SELECT EXISTS (SELECT 1 FROM anylock_claim WHERE id = ?1 AND queue = ?2 AND turn >= 0 AND expires > ?3)

-- name: remove
DELETE FROM anylock_claim WHERE id = ?1 AND queue = ?2 AND turn >= 0 RETURNING expires

-- name: turn
SELECT turn FROM anylock_claim WHERE id = ?1

-- name: first waiter
-- With the least capacity among it and the holders.
SELECT id, ticket, expires,
       min(capacity, coalesce((SELECT min(capacity) FROM anylock_claim WHERE queue = ?1 AND turn = 0), capacity))
FROM anylock_claim WHERE queue = ?1 AND turn > 0 ORDER BY turn LIMIT 1

-- name: holders
-- How many there are, and whether any has expired. One of capacity 1 holds alone.
SELECT alone.holders + coalesce((SELECT holders FROM anylock_tally WHERE queue = ?1), 0),
       coalesce(alone.expires <= ?2, FALSE) OR EXISTS (
           SELECT 1 FROM anylock_claim INDEXED BY anylock_claim_tallied
           WHERE queue = ?1 AND turn = 0 AND capacity > 1 AND expires <= ?2)
FROM (SELECT count(*) AS holders, min(expires) AS expires FROM anylock_claim WHERE queue = ?1 AND turn = 0 AND capacity <= 1) AS alone

-- name: admit
UPDATE anylock_claim SET turn = 0, since = ?2 WHERE id = ?1

-- name: sweep
DELETE FROM anylock_claim WHERE queue = ?1 AND expires <= ?2

-- name: raise mark
INSERT INTO anylock_mark (queue, mark) VALUES (?1, ?2)
ON CONFLICT DO UPDATE SET mark = ?2 WHERE mark < ?2

-- name: read mark
SELECT coalesce((SELECT mark FROM anylock_mark WHERE queue = ?1), 0)

-- name: unmark
DELETE FROM anylock_mark WHERE queue = ?1
