-- name: format
SELECT max(version) FROM anylock_format

-- name: list
-- Whole queues from $1 to $2, until about 512 rows.
SELECT encode(queue, 'hex'), id, encode(owner, 'hex'), ticket, capacity, since, expires,
       turn >= 0 AND expires > date_part('epoch', statement_timestamp()) * 1e6
FROM anylock_claim
WHERE queue BETWEEN $1 AND (
    SELECT queue
    FROM (SELECT queue FROM anylock_claim WHERE queue BETWEEN $1 AND $2 ORDER BY queue LIMIT 512) AS page
    ORDER BY queue DESC LIMIT 1)
ORDER BY queue, ticket

-- name: marks
SELECT encode(queue, 'hex'), mark FROM anylock_mark WHERE queue BETWEEN $1 AND $2 ORDER BY queue LIMIT 512

-- name: fronts
-- For each queue in a JSON array: its first waiter's ticket, and whether that
-- waiter or a holder has expired.
SELECT encode(q.queue, 'hex'), front.ticket,
       coalesce(least(front.expires, holders.expires) <= date_part('epoch', statement_timestamp()) * 1e6, false)
FROM (SELECT decode(value, 'hex') AS queue FROM json_array_elements_text($1::text::json)) AS q
CROSS JOIN LATERAL (SELECT min(expires) AS expires FROM anylock_claim WHERE queue = q.queue AND turn = 0) AS holders
LEFT JOIN LATERAL (
    SELECT ticket, expires FROM anylock_claim WHERE queue = q.queue AND turn > 0 ORDER BY turn LIMIT 1
) AS front ON true

-- name: expired
-- The queues of up to 512 expired rows, and one more row unless the table is empty.
SELECT encode(queue, 'hex'), TRUE
FROM (SELECT queue FROM anylock_claim WHERE expires <= (SELECT date_part('epoch', statement_timestamp()) * 1e6) LIMIT 512) AS page
UNION ALL
SELECT '', FALSE FROM (SELECT 1 AS one FROM anylock_claim LIMIT 1) AS sample

-- name: serialise setup
-- CREATE TABLE IF NOT EXISTS is not safe against itself. The key spells "anylock".
SELECT pg_advisory_xact_lock(x'616e796c6f636b'::bigint);

-- name: settings
SELECT current_setting('fsync')::boolean,
       current_setting('autovacuum')::boolean,
       current_setting('synchronous_commit'),
       pg_is_in_recovery(),
       current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication),
       EXISTS (SELECT FROM pg_class
               WHERE oid IN (to_regclass('anylock_claim'), to_regclass('anylock_mark')) AND relpersistence <> 'p'),
       strpos(current_setting('search_path'), '$user') > 0
           AND EXISTS (SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                       WHERE pg_class.oid = to_regclass('anylock_claim') AND nspname = current_user)
