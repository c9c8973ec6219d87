-- The two commonest requests, for names that nobody else wants: to take one exclusively, and to
-- drop it. A session prepares them once. They write what anylock_apply_v2 would, with one
-- statement for a whole batch.
--
-- A statement has one snapshot, which is older than its locks. But every change to a queue raises
-- its stripe's ticket. So if the stripe that is locked has the ticket that the snapshot shows, the
-- snapshot is true of its queues. A request whose rows are locked or have changed is left out.
--
-- The arguments are:
--
--   $1 to $3   as the last three of anylock_apply_v2
--   $4, $5     as its first two, for when no request is served here; or NULL
--   the rest   an array for each field of the requests, with each queue once
--
-- The result is an object with the ticket of each ID that was served, or anylock_apply_v2's. That is not
-- called when it is about to write the marker, which must be locked before any stripe.
-- quick.go fills in the two words in capitals that are not SQL: the schema, and a call that sets the path to it.

-- The planner would keep a plan that it made while the tables were empty.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET jit = off;
SET plan_cache_mode = force_generic_plan;
SET lock_timeout = '2s';
SET default_transaction_isolation = 'read committed';
SET client_min_messages = warning;

PREPARE anylock_take (bigint, bigint, bigint, json, text, integer[], text[], text[], text[], bigint[]) AS
WITH free AS (
    SELECT r.*, s.ticket, clock
    FROM CAST(date_part('epoch', statement_timestamp()) * 1e6 AS bigint) AS clock,
         unnest($6, $7, $8, $9, $10) AS r (stripe, queue, id, owner, ttl),
         LATERAL (
             SELECT ticket FROM HOME.anylock_stripe
             WHERE stripe = r.stripe AND ticket = (SELECT ticket FROM HOME.anylock_stripe WHERE stripe = r.stripe)
                 AND (SELECT turn FROM HOME.anylock_claim WHERE queue = decode(r.queue, 'hex') AND turn >= 0 LIMIT 1) IS NULL
             FOR NO KEY UPDATE SKIP LOCKED) AS s
    WHERE NOT EXISTS (SELECT FROM HOME.anylock_format WHERE version > 1)
        AND ($1 = 0 OR (SELECT ticket = $2 AND since + capacity <= date_part('epoch', statement_timestamp()) * 1e6
                        FROM HOME.anylock_claim WHERE id = 'marker'))
), drawn AS (
    UPDATE HOME.anylock_stripe SET ticket = greatest(ticket + 1, (date_part('epoch', statement_timestamp()) * 1e6)::bigint)
    WHERE stripe = ANY (ARRAY(SELECT stripe FROM free))
), taken AS (
    INSERT INTO HOME.anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
    SELECT id, decode(queue, 'hex'), 0, 1, greatest(ticket + 1, clock), decode(owner, 'hex'), clock, clock + ttl FROM free
    ON CONFLICT DO NOTHING -- with a tombstone
    RETURNING id, ticket
)
SELECT CASE WHEN $4 IS NULL OR EXISTS (SELECT FROM free)
                OR $1 > 0 AND NOT EXISTS (SELECT FROM HOME.anylock_claim WHERE id = 'quarantine ' || $1
                                          AND since > date_part('epoch', statement_timestamp()) * 1e6 - 29000000)
            THEN json_object_agg(id, ticket)
            ELSE (SELECT HOME.anylock_apply_v2($4, $5, $1, $2, $3) FROM SET_PATH) END,
       CASE WHEN count(*) > 0 AND current_setting('synchronous_commit') IN ('off', 'local') THEN set_config('synchronous_commit', 'on', true) END
FROM taken;

PREPARE anylock_drop (bigint, bigint, bigint, json, text, integer[], text[], text[]) AS
WITH alone AS (
    SELECT r.stripe, c.ctid AS claim
    FROM unnest($6, $7, $8) AS r (stripe, queue, id),
         LATERAL (
             SELECT ctid FROM HOME.anylock_claim
             WHERE id = r.id AND queue || '' = decode(r.queue, 'hex') AND turn = 0
                 AND expires > date_part('epoch', statement_timestamp()) * 1e6
                 AND (SELECT turn FROM HOME.anylock_claim WHERE queue = decode(r.queue, 'hex') AND turn > 0 LIMIT 1) IS NULL
                 AND EXISTS (
                     SELECT FROM HOME.anylock_stripe
                     WHERE stripe = r.stripe AND ticket = (SELECT ticket FROM HOME.anylock_stripe WHERE stripe = r.stripe)
                     FOR NO KEY UPDATE SKIP LOCKED)
             FOR UPDATE SKIP LOCKED) AS c
    WHERE NOT EXISTS (SELECT FROM HOME.anylock_format WHERE version > 1)
        AND ($1 = 0 OR (SELECT ticket = $2 AND since + capacity <= date_part('epoch', statement_timestamp()) * 1e6
                        FROM HOME.anylock_claim WHERE id = 'marker'))
), drawn AS (
    UPDATE HOME.anylock_stripe SET ticket = ticket + 1 WHERE stripe = ANY (ARRAY(SELECT stripe FROM alone))
), dropped AS (
    DELETE FROM HOME.anylock_claim WHERE ctid = ANY (ARRAY(SELECT claim FROM alone)) RETURNING id
)
SELECT CASE WHEN $4 IS NULL OR count(*) > 0
                OR $1 > 0 AND NOT EXISTS (SELECT FROM HOME.anylock_claim WHERE id = 'quarantine ' || $1
                                          AND since > date_part('epoch', statement_timestamp()) * 1e6 - 29000000)
            THEN json_object_agg(id, 0)
            ELSE (SELECT HOME.anylock_apply_v2($4, $5, $1, $2, $3) FROM SET_PATH) END,
       CASE WHEN count(*) > 0 THEN set_config('synchronous_commit', 'off', true) END
FROM dropped;
