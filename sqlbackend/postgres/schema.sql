-- anylock's tables for PostgreSQL, format 1. Times are microseconds since 1970.

CREATE TABLE IF NOT EXISTS anylock_format (
    version integer PRIMARY KEY
);

-- A queue is changed only under the row lock of its stripe, which also has the
-- last ticket drawn. There are at most 1,024.
CREATE TABLE IF NOT EXISTS anylock_stripe (
    stripe integer PRIMARY KEY,
    ticket bigint  NOT NULL
) WITH (fillfactor = 20);

-- expires has no index, so that a renewal touches none.
CREATE TABLE IF NOT EXISTS anylock_claim (
    id       text COLLATE "C" PRIMARY KEY,
    queue    bytea  NOT NULL, -- the namespace, a colon and the name
    turn     bigint NOT NULL, -- 0 holds, above 0 waits, -1 is a tombstone
    capacity bigint NOT NULL, -- 1 exclusive, n permits, 2^63-1 shared
    ticket   bigint NOT NULL, -- the order of arrival, and the token
    owner    bytea  NOT NULL,
    since    bigint NOT NULL,
    expires  bigint NOT NULL,
    channel  text             -- where a waiter's admission is announced
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false   -- truncating would lock the table
);

CREATE INDEX IF NOT EXISTS anylock_claim_queue ON anylock_claim (queue, turn, capacity);

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue bytea  PRIMARY KEY,
    mark  bigint NOT NULL
);

INSERT INTO anylock_format (version) VALUES (1) ON CONFLICT DO NOTHING;

-- Makes holders of the waiters at the front of a queue, and returns the ticket
-- of the last, or 0. With L the least capacity among the holders and the first
-- waiter, that waiter holds when there are fewer than L holders. An expired
-- claim is removed before it is passed over.
CREATE OR REPLACE FUNCTION anylock_admit_v1(q bytea, clock bigint, caller text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    front    record;
    room     bigint;
    holders  bigint;
    expired  boolean;
    admitted bigint := 0;
BEGIN
    LOOP
        SELECT id, capacity, ticket, expires, channel INTO front
        FROM anylock_claim WHERE queue = q AND turn > 0 ORDER BY turn LIMIT 1;
        EXIT WHEN NOT FOUND;

        room := least(front.capacity, (
            SELECT capacity FROM anylock_claim WHERE queue = q AND turn = 0 ORDER BY capacity LIMIT 1));
        holders := 0;
        expired := front.expires <= clock;
        IF NOT expired AND room < 9223372036854775807 THEN
            SELECT count(*), coalesce(min(expires) <= clock, false) INTO holders, expired
            FROM (SELECT expires FROM anylock_claim WHERE queue = q AND turn = 0 ORDER BY capacity LIMIT room) AS h;
        END IF;

        IF expired THEN
            DELETE FROM anylock_claim WHERE queue = q AND expires <= clock;
            CONTINUE;
        END IF;
        EXIT WHEN holders >= room;

        UPDATE anylock_claim SET turn = 0 WHERE id = front.id;
        admitted := front.ticket;
        -- NOTIFY serialises commits, and the caller can wake its own waiters.
        IF front.channel <> caller THEN
            PERFORM pg_notify(front.channel, front.id);
        END IF;
    END LOOP;
    RETURN admitted;
END
$$;

-- Carries out a JSON array of requests, sorted by stripe, and returns an array
-- of results, or NULL if the tables have a newer format. caller is the channel
-- that the client listens on, or empty.
--
-- The planner is kept to the indexes because it would otherwise keep a plan
-- that it made while the tables were empty. For the same reason, queue || ''
-- keeps it to the primary key where there is an ID.
CREATE OR REPLACE FUNCTION anylock_apply_v1(requests json, caller text) RETURNS json
LANGUAGE plpgsql
SET lock_timeout = '2s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    op       record;
    q        bytea;
    clock    bigint;
    place    bigint;
    drawn    bigint;
    outcome  text;
    value    bigint;
    admitted bigint;
    awaited  boolean;
    durable  boolean := false;
    results  text[] := '{}';
BEGIN
    FOR op IN
        SELECT * FROM json_to_recordset(requests) AS r (
            kind text, stripe integer, queue text, id text, owner text, capacity bigint, ttl bigint, mark bigint)
        WHERE NOT EXISTS (SELECT FROM anylock_format WHERE version > 1)
    LOOP
        -- Every request writes its stripe. Under a stricter isolation level than READ
        -- COMMITTED, one with a stale snapshot then fails instead of deciding wrongly.
        -- Following the clock keeps tickets rising even if data is lost.
        clock := date_part('epoch', clock_timestamp()) * 1e6;
        LOOP
            UPDATE anylock_stripe SET ticket = greatest(ticket + 1, clock) WHERE stripe = op.stripe RETURNING ticket INTO drawn;
            EXIT WHEN FOUND;
            INSERT INTO anylock_stripe (stripe, ticket) VALUES (op.stripe, 0) ON CONFLICT DO NOTHING;
        END LOOP;
        -- Read again, since the update may have waited.
        clock := date_part('epoch', clock_timestamp()) * 1e6;
        q := decode(op.queue, 'hex');
        outcome := 'done';
        value := 0;
        admitted := 0;

        CASE op.kind
        WHEN 'acquire', 'try' THEN
            durable := true;
            INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires, channel)
            VALUES (op.id, q,
                    coalesce((SELECT turn + 1 FROM anylock_claim WHERE queue = q AND turn >= 0 ORDER BY turn DESC LIMIT 1), 0),
                    op.capacity, drawn, decode(coalesce(op.owner, ''), 'hex'), clock, clock + op.ttl, nullif(caller, ''))
            ON CONFLICT DO NOTHING -- with a tombstone
            RETURNING turn INTO place;
            outcome := CASE WHEN NOT FOUND THEN 'gone' WHEN place = 0 THEN 'held' ELSE 'waiting' END;
            value := drawn;
            -- Waiters that gave up leave gaps, so the span of turns is only an upper bound.
            IF op.kind = 'acquire' AND place > 100000 THEN
                IF place - (SELECT turn FROM anylock_claim WHERE queue = q AND turn > 0 ORDER BY turn LIMIT 1) >= 100000
                    AND (SELECT count(*) FROM anylock_claim WHERE queue = q AND turn > 0 AND expires > clock) > 100000
                THEN
                    DELETE FROM anylock_claim WHERE id = op.id;
                    outcome := 'full';
                END IF;
            END IF;

        WHEN 'renew' THEN
            durable := true;
            UPDATE anylock_claim SET expires = clock + op.ttl
            WHERE id = op.id AND queue || '' = q AND turn >= 0 AND expires > clock
            RETURNING CASE turn WHEN 0 THEN 'held' ELSE 'waiting' END, ticket INTO outcome, value;
            IF NOT FOUND THEN
                DELETE FROM anylock_claim WHERE id = op.id AND queue || '' = q AND turn >= 0;
                admitted := anylock_admit_v1(q, clock, caller);
                outcome := 'gone';
                value := 0;
            END IF;

        WHEN 'release' THEN
            DELETE FROM anylock_claim WHERE id = op.id AND queue || '' = q AND turn >= 0
            RETURNING CASE WHEN expires > clock THEN 'done' ELSE 'gone' END,
                      EXISTS (SELECT FROM anylock_claim WHERE queue = q AND turn > 0)
            INTO outcome, awaited;
            IF NOT FOUND THEN
                INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
                VALUES (op.id, q, -1, 0, 0, '', clock, clock + 8000000)
                ON CONFLICT DO NOTHING;
                outcome := 'gone';
            ELSIF awaited THEN
                admitted := anylock_admit_v1(q, clock, caller);
            END IF;

        WHEN 'sweep' THEN
            DELETE FROM anylock_claim WHERE queue = q AND expires <= clock;
            admitted := anylock_admit_v1(q, clock, caller);

        WHEN 'mark' THEN
            IF op.mark > 0 THEN
                durable := true;
                INSERT INTO anylock_mark AS m (queue, mark) VALUES (q, op.mark)
                ON CONFLICT (queue) DO UPDATE SET mark = excluded.mark WHERE m.mark < excluded.mark;
            END IF;
            value := coalesce((SELECT mark FROM anylock_mark WHERE queue = q), 0);

        WHEN 'unmark' THEN
            durable := true;
            DELETE FROM anylock_mark WHERE queue = q;
        END CASE;

        IF outcome = 'waiting' THEN
            admitted := anylock_admit_v1(q, clock, caller);
            IF admitted > 0 AND (SELECT turn FROM anylock_claim WHERE id = op.id) = 0 THEN
                outcome := 'held';
            ELSIF op.kind = 'try' THEN
                DELETE FROM anylock_claim WHERE id = op.id;
                outcome := 'busy';
            END IF;
        END IF;

        durable := durable OR admitted > 0;
        results := results || format('{"outcome":"%s","value":%s,"admitted":%s}', outcome, value, admitted);
    END LOOP;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- A release that admits nobody, and that a crash forgets, only blocks others
    -- until its TTL ends. Assigning is cheaper than PERFORM.
    IF NOT durable THEN
        outcome := set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') IN ('off', 'local') THEN
        outcome := set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN '[' || array_to_string(results, ',') || ']';
END
$$;
