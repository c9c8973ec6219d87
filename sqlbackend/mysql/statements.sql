-- name: format
SELECT MAX(version) FROM anylock_format

-- name: list
-- Whole queues within a range, until about 512 rows.
SELECT HEX(c.queue), id, HEX(owner), ticket, capacity, since, expires,
       turn = 0, turn >= 0 AND expires > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
FROM (SELECT DISTINCT queue FROM (
    SELECT queue FROM anylock_claim
    WHERE queue BETWEEN UNHEX(?) AND UNHEX(?) ORDER BY queue LIMIT 512) AS page) AS queues
JOIN anylock_claim AS c ON c.queue = queues.queue
ORDER BY c.queue, turn > 0, ticket

-- name: marks
SELECT HEX(queue), mark FROM anylock_mark
WHERE queue BETWEEN UNHEX(?) AND UNHEX(?) ORDER BY queue LIMIT 512

-- name: fronts
CALL anylock_fronts_v1(?)

-- name: expired
-- The queues of up to 512 expired rows, and one more row unless the table has only the marker's.
SELECT HEX(queue), TRUE
FROM (SELECT queue FROM anylock_claim WHERE expires <= (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))) LIMIT 512) AS page
UNION ALL
SELECT '', FALSE FROM (SELECT 1 AS one FROM anylock_claim WHERE queue <> 'marker' LIMIT 1) AS sample

-- name: session
SELECT CONNECTION_ID()

-- name: running
-- Whether the session whose ID is filled in is at work. Every user can see their own.
SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE id = %d AND id <> CONNECTION_ID() AND command <> 'Sleep'

-- name: database
SELECT DATABASE(), VERSION()

-- name: uses
-- How often this session has changed its database.
SHOW SESSION STATUS LIKE 'Com_change_db'

-- name: read only
-- It is a number in some versions and a word in others.
SELECT CONCAT(@@global.read_only) NOT IN ('0', 'OFF')

-- name: other engines
-- The server's version, and how many tables do not use InnoDB in the database whose name is filled in.
SELECT VERSION(), COUNT(*) FROM information_schema.tables
WHERE table_schema = CONVERT(X'%x' USING utf8mb4) AND engine <> 'InnoDB'
  AND table_name IN ('anylock_stripe', 'anylock_claim', 'anylock_mark')

-- name: settings
SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog, @@autocommit
