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
    since    bigint NOT NULL, -- when it arrived or, once it holds, was admitted
    expires  bigint NOT NULL,
    channel  text             -- where a waiter's admission is announced
) WITH (
    fillfactor = 50,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false   -- autovacuum would lock the table to do so, whether or not it is in use
);

CREATE INDEX IF NOT EXISTS anylock_claim_queue ON anylock_claim (queue, turn, capacity);

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue bytea  PRIMARY KEY,
    mark  bigint NOT NULL
);

-- Supabase's default privileges give new tables to the roles of its public API.
DO $$
DECLARE
    api name;
BEGIN
    FOR api IN
        SELECT DISTINCT rolname FROM pg_default_acl, aclexplode(defaclacl), pg_roles
        WHERE pg_roles.oid = grantee AND rolname IN ('anon', 'authenticated') AND rolname <> current_user
    LOOP
        EXECUTE format('REVOKE ALL ON anylock_format, anylock_stripe, anylock_claim, anylock_mark FROM %I', api);
    END LOOP;
END
$$;

-- A tally spares a large semaphore a count of its holders at each request. It is the
-- tombstone 'tally STRIPE' in the semaphore's queue, and has:
--
--   owner    the number of holders, in decimal
--   since    the stripe's ticket, so that a request that does not keep the tally voids it
--   expires  at most a second after the count, and no later than any holder

-- The marker is the row 'marker' of the queue 'marker', which no name can have. It is
-- among the claims so that whatever loses them loses it too. It has:
--
--   ticket    its generation, which rises with each loss
--   since     when that generation began
--   capacity  the length of the quarantine that began then
--   owner     four words: the cause of that quarantine or 'new', and those of anylock_server_v2
--
-- The queue's other rows are the lengths of quarantine that clients use: capacity is
-- the length, and since is when it was last noted.

-- Returns three words: when this server started, its fsync, and its incarnation.
CREATE OR REPLACE FUNCTION anylock_server_v2() RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    incarnation text;
BEGIN
    BEGIN
        -- The name of a WAL file starts with the timeline, which rises with each promotion.
        incarnation := (pg_control_system()).system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN OTHERS THEN
        incarnation := 'unknown'; -- a managed server may refuse either function
    END;
    RETURN concat_ws(' ', (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint, current_setting('fsync'), incarnation);
END
$$;

-- New tables get a marker, and so do those that never had one. Elsewhere a missing
-- marker shows a loss, which running this script again must not hide.
INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
SELECT 'marker', 'marker', -1, 0, clock, convert_to('new ' || anylock_server_v2(), 'UTF8'), clock, 9223372036854775807
FROM CAST(date_part('epoch', clock_timestamp()) * 1e6 AS bigint) AS clock
WHERE NOT EXISTS (SELECT FROM anylock_format)
   OR to_regprocedure(quote_ident(current_schema()) || '.anylock_apply_v2(json, text, bigint, bigint, bigint)') IS NULL
ON CONFLICT DO NOTHING;

INSERT INTO anylock_format (version) VALUES (1) ON CONFLICT DO NOTHING;

-- Checks the marker for a client whose quarantine has the given length, and begins
-- one if the server may have forgotten. seen and seen_longest are the generation and
-- the longest quarantine that the client was last told, or 0. began and ends are 0
-- if there has been no quarantine. slow_path says that the marker was locked and written.
CREATE OR REPLACE FUNCTION anylock_marker_v2(
    quarantine bigint, seen bigint, seen_longest bigint,
    OUT generation bigint, OUT cause text, OUT began bigint, OUT ends bigint, OUT longest bigint, OUT slow_path boolean)
LANGUAGE plpgsql AS $$
DECLARE
    clock           bigint := date_part('epoch', clock_timestamp()) * 1e6;
    started         text := (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint;
    fsync           text := current_setting('fsync');
    server          text;
    incarnation     text;
    words           text[];
    was_started     text;
    was_fsync       text;
    was_incarnation text;
    span            bigint;
    noted           bigint := 0; -- when this client's length last was
    loss            text;
    r               record;
BEGIN
    -- A primary keeps its incarnation for as long as it runs, so its start is enough to
    -- go by. Nearly every request needs only this read, without a lock or a write.
    slow_path := true;
    FOR r IN SELECT id, capacity, ticket, owner, since FROM anylock_claim WHERE queue = 'marker' LOOP
        IF r.id = 'marker' THEN
            generation := r.ticket;
            began := r.since;
            span := r.capacity;
            words := string_to_array(encode(r.owner, 'escape'), ' ');
            cause := words[1];
            was_started := words[2];
            was_fsync := words[3];
        ELSE
            longest := greatest(longest, r.capacity);
            noted := CASE WHEN r.capacity = quarantine THEN r.since ELSE noted END;
        END IF;
    END LOOP;
    IF was_started = started AND was_fsync = fsync AND seen IN (0, generation) AND noted > clock - 30000000 THEN
        slow_path := false;
    END IF;

    IF slow_path THEN
        INSERT INTO anylock_claim AS m (id, queue, turn, capacity, ticket, owner, since, expires)
        VALUES ('marker', 'marker', -1, 0, 0, 'missing', 0, 9223372036854775807)
        ON CONFLICT (id) DO UPDATE SET turn = m.turn -- to lock it
        RETURNING ticket, since, capacity, string_to_array(encode(owner, 'escape'), ' ') INTO generation, began, span, words;
        cause := words[1];
        was_started := words[2];
        was_fsync := words[3];
        was_incarnation := words[4];
        clock := date_part('epoch', clock_timestamp()) * 1e6;
        server := anylock_server_v2();
        incarnation := split_part(server, ' ', 3);

        -- A length is noted every 30 s while it is in use, and a lease is trusted for that length.
        DELETE FROM anylock_claim WHERE queue = 'marker' AND id <> 'marker' AND since + capacity + 60000000 < clock;
        INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
        VALUES ('quarantine ' || quarantine, 'marker', -1, quarantine, 0, '', clock, 9223372036854775807)
        ON CONFLICT (id) DO UPDATE SET since = clock;
        SELECT max(capacity) INTO longest FROM anylock_claim WHERE queue = 'marker' AND id <> 'marker';

        IF cause = 'missing' THEN
            loss := 'emptied';
        ELSIF was_started = started THEN
            loss := NULL;
        ELSIF was_incarnation <> incarnation OR was_incarnation = 'unknown' THEN
            loss := 'failover';
        ELSIF 'off' IN (was_fsync, fsync)
            OR EXISTS (SELECT FROM pg_class
                       WHERE oid IN ('anylock_claim'::regclass, 'anylock_mark'::regclass) AND relpersistence <> 'p')
        THEN
            loss := 'restart';
        END IF;
        IF loss IS NULL AND seen > generation THEN
            loss := 'behind';
        END IF;

        IF loss IS NOT NULL THEN
            cause := loss;
            generation := greatest(clock, generation + 1, seen + 1);
            span := greatest(longest, seen_longest, began + span - clock);
            began := clock;
        ELSIF seen NOT IN (0, generation) THEN
            -- The loss came before this generation, even if another client took the tables for new.
            cause := CASE cause WHEN 'new' THEN 'emptied' ELSE cause END;
            span := greatest(span, quarantine, seen_longest);
        ELSIF clock < began + span THEN
            span := greatest(span, quarantine);
        END IF;
        UPDATE anylock_claim SET ticket = generation, since = began, capacity = span, owner = convert_to(cause || ' ' || server, 'UTF8')
        WHERE id = 'marker';
    END IF;

    began := CASE cause WHEN 'new' THEN 0 ELSE began END;
    ends := began + span;
END
$$;

-- Makes holders of the waiters at the front of a queue, and returns the ticket
-- of the last, or 0. With L the least capacity among the holders and the first
-- waiter, that waiter holds when there are fewer than L holders. An expired
-- claim is removed before it is passed over. So is a waiter from before the last
-- quarantine began, since later claims may have been granted and forgotten.
-- holders is their number, or NULL if it is unknown, and may be trusted until fresh.
CREATE OR REPLACE FUNCTION anylock_admit_v2(
    q bytea, clock bigint, began bigint, caller text, INOUT holders bigint, INOUT fresh bigint, OUT admitted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    front record;
    room  bigint;
BEGIN
    admitted := 0;
    LOOP
        SELECT id, capacity, ticket, since, expires, channel INTO front
        FROM anylock_claim WHERE queue = q AND turn > 0 ORDER BY turn LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF front.since < began THEN
            DELETE FROM anylock_claim WHERE id = front.id;
            CONTINUE;
        END IF;

        room := least(front.capacity, (
            SELECT capacity FROM anylock_claim WHERE queue = q AND turn = 0 ORDER BY capacity LIMIT 1));
        IF holders IS NULL AND front.expires > clock AND room < 9223372036854775807 THEN
            SELECT count(*), least(min(expires), clock + 1000000) INTO holders, fresh
            FROM (SELECT expires FROM anylock_claim WHERE queue = q AND turn = 0 ORDER BY capacity LIMIT room + 1) AS h;
        END IF;

        IF least(front.expires, fresh) <= clock THEN
            DELETE FROM anylock_claim WHERE queue = q AND expires <= clock;
            holders := NULL;
            fresh := NULL;
            CONTINUE;
        END IF;
        IF holders > room THEN
            holders := NULL; -- the count stopped early
            EXIT;
        END IF;
        EXIT WHEN holders = room;

        UPDATE anylock_claim SET turn = 0, since = clock WHERE id = front.id;
        holders := holders + 1;
        fresh := least(fresh, front.expires);
        admitted := front.ticket;
        -- NOTIFY serialises commits, and the caller can wake its own waiters.
        IF front.channel <> caller THEN
            -- It is sent even if the commit's wait for a standby is cancelled.
            IF current_setting('synchronous_standby_names') <> '' THEN
                PERFORM pg_notify(front.channel, 'confirm');
            END IF;
            PERFORM pg_notify(front.channel, front.id);
        END IF;
    END LOOP;
END
$$;

-- Makes a holder again of a claim that is missing, has expired or waits, and reports
-- whether it did. It is for the quarantine from began to ends.
CREATE OR REPLACE FUNCTION anylock_reclaim_v2(
    q bytea, claim text, token bigint, room bigint, holder bytea, ttl bigint, clock bigint, began bigint, ends bigint)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    -- The greatest capacity of a claim that cannot hold beside this one. Going by
    -- capacity, which is in the index, spares each reader a look at all the others.
    rival bigint := CASE room WHEN 1 THEN 9223372036854775807 ELSE 1 END;
    fits  bigint;
BEGIN
    IF EXISTS (SELECT FROM anylock_claim WHERE id = claim AND (turn < 0 OR queue <> q)) THEN
        RETURN false;
    END IF;
    DELETE FROM anylock_claim WHERE id = claim;

    -- A successor counts even if it has since expired or been released.
    IF EXISTS (SELECT FROM anylock_claim WHERE queue = q AND turn IN (-1, 0) AND capacity <= rival AND ticket >= token) THEN
        RETURN false;
    END IF;
    UPDATE anylock_claim SET turn = -1, expires = ends WHERE queue = q AND turn = 0 AND capacity <= rival;

    -- Holders from before the quarantine take no room: their release may be what was forgotten.
    SELECT least(room, min(capacity)) INTO fits FROM anylock_claim
    WHERE queue = q AND turn = 0 AND capacity < room AND since >= began AND expires > clock;
    IF fits < 9223372036854775807 THEN
        IF fits <= (SELECT count(*) FROM anylock_claim WHERE queue = q AND turn = 0 AND since >= began AND expires > clock) THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
    VALUES (claim, q, 0, room, token, holder, clock, clock + ttl);
    RETURN true;
END
$$;

-- Carries out one request, whose stripe is locked and has gone to the ticket drawn.
-- previous is the ticket before that if the request is to keep the tally, or else NULL.
--
-- Under that lock, only a stranger can have one of the queue's rows. To wait for it
-- would hold up every name in the batch and in its stripes.
CREATE OR REPLACE FUNCTION anylock_step_v2(
    op record, previous bigint, drawn bigint, clock bigint, began bigint, ends bigint, longest bigint, caller text,
    OUT result text, OUT durable boolean)
LANGUAGE plpgsql
SET lock_timeout = '2ms'
AS $$
DECLARE
    q           bytea := decode(op.queue, 'hex');
    quarantined boolean := clock < ends;
    outcome     text := 'done';
    value       bigint := 0;
    admitting   boolean := false;
    admitted    bigint := 0;
    place       bigint;
    lapses      bigint;
    holders     bigint;
    fresh       bigint;
    front       record;
BEGIN
    durable := false;
    IF previous IS NOT NULL AND op.kind IN ('acquire', 'try', 'renew', 'release') THEN
        SELECT encode(owner, 'escape')::bigint, expires INTO holders, fresh FROM anylock_claim
        WHERE id = 'tally ' || op.stripe AND queue || '' = q AND since = previous AND expires > clock;
    END IF;

    CASE
    WHEN op.kind IN ('acquire', 'try') AND quarantined THEN
        outcome := 'quarantined';

    WHEN op.kind IN ('acquire', 'try') THEN
        INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires, channel)
        VALUES (op.id, q,
                coalesce((SELECT turn + 1 FROM anylock_claim WHERE queue = q AND turn >= 0 ORDER BY turn DESC LIMIT 1), 0),
                op.capacity, drawn, decode(coalesce(op.owner, ''), 'hex'), clock, clock + op.ttl, nullif(caller, ''))
        ON CONFLICT DO NOTHING -- with a tombstone
        RETURNING turn INTO place;
        outcome := CASE WHEN NOT FOUND THEN 'gone' WHEN place = 0 THEN 'held' ELSE 'waiting' END;
        durable := outcome = 'held'; -- a waiter that a crash forgets joins again
        value := drawn;
        holders := CASE WHEN place = 0 THEN NULL ELSE holders END;
        -- Waiters that gave up leave gaps, so the span of turns is only an upper bound.
        IF op.kind = 'acquire' AND place > 100000 THEN
            IF place - (SELECT turn FROM anylock_claim WHERE queue = q AND turn > 0 ORDER BY turn LIMIT 1) >= 100000
                AND (SELECT count(*) FROM anylock_claim WHERE queue = q AND turn > 0 AND expires > clock) > 100000
            THEN
                DELETE FROM anylock_claim WHERE id = op.id;
                outcome := 'full';
            END IF;
        END IF;

    WHEN op.kind = 'release' THEN
        DELETE FROM anylock_claim WHERE id = op.id AND queue || '' = q AND turn >= 0 AND NOT quarantined
        RETURNING CASE WHEN expires > clock THEN 'done' ELSE 'gone' END,
                  EXISTS (SELECT FROM anylock_claim WHERE queue = q AND turn > 0), turn
        INTO outcome, admitting, place;
        holders := holders - (place = 0)::integer;
        IF NOT FOUND THEN
            outcome := 'gone';
            IF quarantined AND NOT EXISTS (SELECT FROM anylock_claim WHERE id = op.id AND (turn < 0 OR queue <> q)) THEN
                outcome := 'done';
            END IF;
            -- A holder's tombstone keeps its ticket, so that its predecessors stay out.
            INSERT INTO anylock_claim AS c (id, queue, turn, capacity, ticket, owner, since, expires)
            VALUES (op.id, q, -1, 0, 0, '', clock, greatest(clock + 8000000, ends))
            ON CONFLICT (id) DO UPDATE
            SET turn = -1, ticket = CASE WHEN c.turn > 0 THEN 0 ELSE c.ticket END, expires = excluded.expires
            WHERE c.queue = q;
        END IF;

    WHEN op.kind = 'renew' THEN
        durable := true;
        -- With a token, the client knows that the claim holds.
        UPDATE anylock_claim SET expires = clock + op.ttl
        WHERE id = op.id AND queue || '' = q AND turn >= 0 AND expires > clock
            AND CASE WHEN op.token > 0 THEN turn = 0 ELSE since >= began AND NOT quarantined END
        RETURNING CASE turn WHEN 0 THEN 'held' ELSE 'waiting' END, ticket INTO outcome, value;
        fresh := CASE outcome WHEN 'held' THEN least(fresh, clock + op.ttl) ELSE fresh END;
        IF NOT FOUND THEN
            holders := NULL;
            outcome := 'gone';
            value := 0;
            admitting := true;
            IF NOT quarantined OR op.token IS NULL THEN
                -- A live holder stays: this may be a late renewal, from before its grant.
                DELETE FROM anylock_claim
                WHERE id = op.id AND queue || '' = q AND (turn > 0 OR turn = 0 AND expires <= clock);
            ELSIF anylock_reclaim_v2(q, op.id, op.token, op.capacity, decode(coalesce(op.owner, ''), 'hex'), op.ttl, clock, began, ends) THEN
                outcome := 'held';
                value := op.token;
            END IF;
        END IF;

    WHEN op.kind = 'replace' THEN
        SELECT expires INTO lapses FROM anylock_claim
        WHERE id = op.id AND queue || '' = q AND turn >= 0 AND expires > clock
            AND NOT EXISTS (SELECT FROM anylock_claim WHERE id = op.new_id AND turn >= 0);
        IF FOUND THEN
            durable := true;
            DELETE FROM anylock_claim WHERE id = op.new_id;
            UPDATE anylock_claim SET id = op.new_id WHERE id = op.id;
            -- The old ID is refused for as long as its holder could reclaim.
            INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
            VALUES (op.id, q, -1, 0, 0, '', clock, greatest(clock + 8000000, ends, least(lapses, clock + longest)));
        ELSE
            outcome := CASE WHEN quarantined THEN 'quarantined' ELSE 'gone' END;
        END IF;

    WHEN op.kind = 'sweep' THEN
        DELETE FROM anylock_claim WHERE queue = q AND expires <= clock;
        admitting := true;

    WHEN op.kind = 'mark' THEN
        IF op.mark > 0 THEN
            durable := true;
            INSERT INTO anylock_mark AS m (queue, mark) VALUES (q, op.mark)
            ON CONFLICT (queue) DO UPDATE SET mark = excluded.mark WHERE m.mark < excluded.mark;
        END IF;
        value := coalesce((SELECT mark FROM anylock_mark WHERE queue = q), 0);
        outcome := CASE WHEN quarantined THEN 'quarantined' ELSE 'done' END;

    WHEN op.kind = 'unmark' THEN
        durable := true;
        DELETE FROM anylock_mark WHERE queue = q;
    END CASE;

    IF (admitting OR outcome = 'waiting') AND NOT quarantined THEN
        front := anylock_admit_v2(q, clock, began, caller, holders, fresh);
        admitted := front.admitted;
        holders := front.holders;
        fresh := front.fresh;
    END IF;
    IF outcome = 'waiting' THEN
        IF admitted > 0 AND (SELECT turn FROM anylock_claim WHERE id = op.id) = 0 THEN
            outcome := 'held';
        ELSIF op.kind = 'try' THEN
            DELETE FROM anylock_claim WHERE id = op.id;
            outcome := 'busy';
        END IF;
    END IF;

    IF previous IS NOT NULL AND holders IS NOT NULL THEN
        INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
        VALUES ('tally ' || op.stripe, q, -1, 0, 0, convert_to(holders::text, 'UTF8'), drawn, fresh)
        ON CONFLICT (id) DO UPDATE SET queue = q, owner = excluded.owner, since = drawn, expires = fresh;
    END IF;
    durable := durable OR admitted > 0 OR quarantined;
    result := format('{"outcome":"%s","value":%s,"admitted":%s}', outcome, value, admitted);
END
$$;

-- Carries out a JSON array of requests, sorted by stripe, and returns an array
-- of results, or NULL if the tables have a newer format. caller is the channel
-- that the client listens on, or empty. The other arguments are those of
-- anylock_marker_v2. Unless quarantine is 0, the marker follows the results.
--
-- The planner is kept to the indexes because it would otherwise keep a plan
-- that it made while the tables were empty. For the same reason, queue || ''
-- keeps it to the primary key where there is an ID.
CREATE OR REPLACE FUNCTION anylock_apply_v2(requests json, caller text, quarantine bigint, seen bigint, seen_longest bigint)
RETURNS json
LANGUAGE plpgsql
SET lock_timeout = '2s' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    marker   record;
    began    bigint := 0;
    ends     bigint := 0;
    longest  bigint := 0;
    op       record;
    step     record;
    clock    bigint;
    previous bigint;
    drawn    bigint;
    setting  text;
    durable  boolean := false;
    results  text[] := '{}';
BEGIN
    IF EXISTS (SELECT FROM anylock_format WHERE version > 1) THEN
        RETURN NULL;
    END IF;
    IF quarantine > 0 THEN
        marker := anylock_marker_v2(quarantine, seen, seen_longest);
        began := marker.began;
        ends := marker.ends;
        longest := marker.longest;
        durable := marker.slow_path;
    END IF;

    FOR op IN
        SELECT * FROM json_to_recordset(requests) AS r (
            kind text, stripe integer, queue text, id text, new_id text, owner text,
            capacity bigint, ttl bigint, token bigint, mark bigint, skip_locked boolean)
    LOOP
        previous := NULL;
        IF op.capacity BETWEEN 32 AND 9223372036854775806 THEN
            SELECT ticket INTO previous FROM anylock_stripe WHERE stripe = op.stripe FOR NO KEY UPDATE;
        END IF;

        clock := date_part('epoch', clock_timestamp()) * 1e6;
        IF op.kind <> 'mark' OR op.mark > 0 THEN
            -- Every change writes its stripe. Under a stricter isolation level than READ
            -- COMMITTED, one with a stale snapshot then fails instead of deciding wrongly.
            -- Following the clock, and holders' tokens, keeps tickets rising even if data is lost.
            LOOP
                UPDATE anylock_stripe SET ticket = greatest(ticket + 1, clock, op.token) WHERE stripe = op.stripe
                RETURNING ticket INTO drawn;
                EXIT WHEN FOUND;
                INSERT INTO anylock_stripe (stripe, ticket) VALUES (op.stripe, 0) ON CONFLICT DO NOTHING;
            END LOOP;
            -- Read again, since the update may have waited.
            clock := date_part('epoch', clock_timestamp()) * 1e6;
        ELSIF current_setting('transaction_read_only')::boolean THEN
            RAISE read_only_sql_transaction USING MESSAGE = 'the server is read-only, so its marks may lag';
        END IF;

        IF op.skip_locked THEN
            -- This is a subtransaction, which is too dear for the usual case.
            BEGIN
                step := anylock_step_v2(op, previous, drawn, clock, began, ends, longest, caller);
            EXCEPTION WHEN lock_not_available THEN
                results := results || '{"outcome":"locked","value":0,"admitted":0}'::text;
                CONTINUE;
            END;
        ELSE
            step := anylock_step_v2(op, previous, drawn, clock, began, ends, longest, caller);
        END IF;
        results := results || step.result;
        durable := durable OR step.durable;
    END LOOP;

    IF quarantine > 0 THEN
        results := results || format('{"generation":%s,"longest":%s,"cause":"%s","age":%s,"left":%s}',
            marker.generation, marker.longest, marker.cause, clock - began, greatest(ends - clock, 0));
    END IF;

    -- A release that admits nobody, and that a crash forgets, only blocks others
    -- until its TTL ends. Assigning is cheaper than PERFORM.
    IF NOT durable THEN
        setting := set_config('synchronous_commit', 'off', true);
    ELSIF current_setting('synchronous_commit') IN ('off', 'local') THEN
        setting := set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN '[' || array_to_string(results, ',') || ']';
END
$$;

-- For clients that know of no quarantine. One that is there already stays, since its
-- callers may not have been granted the functions above.
DO $$
BEGIN
    IF to_regprocedure(quote_ident(current_schema()) || '.anylock_apply_v1(json, text)') IS NULL THEN
        CREATE FUNCTION anylock_apply_v1(requests json, caller text) RETURNS json
        LANGUAGE plpgsql AS 'BEGIN RETURN anylock_apply_v2(requests, caller, 0, 0, 0); END';
    END IF;
END
$$;
