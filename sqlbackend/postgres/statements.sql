-- name: format
SELECT max(version) FROM anylock_format

-- name: list
-- Whole queues from $1 to $2, until about 512 rows.
SELECT encode(queue, 'hex'), id, encode(owner, 'hex'), ticket, capacity, since, expires,
       turn = 0, turn >= 0 AND expires > date_part('epoch', statement_timestamp()) * 1e6
FROM anylock_claim
WHERE queue BETWEEN decode($1, 'hex') AND (
    SELECT queue
    FROM (SELECT queue FROM anylock_claim WHERE queue BETWEEN decode($1, 'hex') AND decode($2, 'hex') ORDER BY queue LIMIT 512) AS page
    ORDER BY queue DESC LIMIT 1)
ORDER BY queue, turn > 0, ticket

-- name: marks
SELECT encode(queue, 'hex'), mark FROM anylock_mark WHERE queue BETWEEN decode($1, 'hex') AND decode($2, 'hex') ORDER BY queue LIMIT 512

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
-- The queues of up to 512 expired rows, and one more row unless the table has only the marker's.
SELECT encode(queue, 'hex'), TRUE
FROM (SELECT queue FROM anylock_claim WHERE expires <= (SELECT date_part('epoch', statement_timestamp()) * 1e6) LIMIT 512) AS page
UNION ALL
SELECT '', FALSE FROM (SELECT 1 AS one FROM anylock_claim WHERE queue <> 'marker' LIMIT 1) AS sample

-- name: greeting
SELECT version(), pg_backend_pid()

-- name: running
-- Whether a query that starts with the comment $1 has been at work for a while. A pooler hides which session has it.
-- A changed role would not see the login's queries, so it is reset for this statement alone.
SELECT EXISTS (SELECT FROM pg_stat_activity
               WHERE state = 'active' AND starts_with(query, $1) AND query_start < statement_timestamp() - interval '100 ms')
FROM set_config('role', 'none', true)

-- name: role
SELECT current_user

-- name: publications
-- Those that would take in new tables in the schema $1, if the database has a subscriber.
-- A published schema is found by its dependencies, since PostgreSQL 14 lacks the catalog for it.
SELECT pubname FROM pg_publication AS p
WHERE EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput')
  AND to_regclass(quote_ident($1) || '.anylock_format') IS NULL
  AND (puballtables OR EXISTS (
      SELECT FROM pg_depend
      WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid AND (classid, objid) IN (
          SELECT classid, objid FROM pg_depend
          WHERE refclassid = 'pg_namespace'::regclass AND refobjid = quote_ident($1)::regnamespace)))

-- name: startup path
-- The search path in the connection string, or ''. It is first reset, for this statement
-- alone, since a SET would hide it.
SELECT coalesce((SELECT setting FROM pg_settings WHERE name = 'search_path' AND source = 'client' AND reset IS NOT NULL), '')
FROM set_config('search_path', NULL, true) AS reset

-- name: schemas
-- The schemas that have anylock's tables, are on the session's path or are in the JSON array $1.
-- The last column says whether that path is the one that every role gets.
SELECT nspname, claim.oid IS NOT NULL, coalesce(obj_description(claim.oid, 'pg_class'), ''),
       coalesce(array_position(current_schemas(false), nspname), 0), nspname = current_user,
       has_schema_privilege(n.oid, 'CREATE'),
       (SELECT source NOT IN ('user', 'database user', 'client', 'session') FROM pg_settings WHERE name = 'search_path')
FROM pg_namespace AS n
LEFT JOIN pg_class AS claim ON relnamespace = n.oid AND relname = 'anylock_claim' AND relpersistence <> 't'
WHERE claim.oid IS NOT NULL OR nspname = ANY (current_schemas(false))
   OR nspname IN (SELECT json_array_elements_text($1::text::json))
ORDER BY nspname

-- name: serialise setup
-- CREATE TABLE IF NOT EXISTS is not safe against itself. The key spells "anylock".
-- It fails, to be retried, unless as many schemas have the tables as the caller saw.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(x'616e796c6f636b'::bigint);
DO $$
BEGIN
    IF (SELECT count(*) FROM pg_class WHERE relname = 'anylock_claim' AND relpersistence <> 't') <> %d THEN
        RAISE serialization_failure;
    END IF;
END
$$;

-- name: settings
-- $1 is the tables' schema.
SELECT current_setting('fsync')::boolean,
       current_setting('autovacuum')::boolean,
       current_setting('synchronous_commit'),
       pg_is_in_recovery(),
       current_setting('synchronous_standby_names') = '' AND EXISTS (SELECT FROM pg_stat_replication),
       EXISTS (SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
               WHERE nspname = $1 AND relname IN ('anylock_claim', 'anylock_mark') AND relpersistence <> 'p')
