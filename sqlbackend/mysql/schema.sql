-- anylock's tables for MySQL and MariaDB, format 1. Times are microseconds since
-- 1970. Text is binary, since every collation equates some distinct names.

DELIMITER //

-- A procedure keeps the mode that it was created under.
SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION' //

-- A queue is changed only under the row lock of its stripe, which also has the
-- last ticket drawn. There are at most 1,024.
CREATE TABLE IF NOT EXISTS anylock_stripe (
    stripe INT    PRIMARY KEY,
    ticket BIGINT NOT NULL
) ENGINE = InnoDB //

CREATE TABLE IF NOT EXISTS anylock_claim (
    id       BINARY(32)     PRIMARY KEY,
    queue    VARBINARY(700) NOT NULL, -- the namespace, a colon and the name
    turn     BIGINT         NOT NULL, -- 0 holds, above 0 waits, -1 is a tombstone
    capacity BIGINT         NOT NULL, -- 1 exclusive, n permits, 2^63-1 shared
    ticket   BIGINT         NOT NULL, -- the order of arrival, and the token
    owner    VARBINARY(256) NOT NULL,
    since    BIGINT         NOT NULL, -- when it arrived or, once it holds, was admitted
    expires  BIGINT         NOT NULL,
    INDEX by_queue (queue, turn, capacity)
) ENGINE = InnoDB //

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue VARBINARY(700) PRIMARY KEY,
    mark  BIGINT         NOT NULL
) ENGINE = InnoDB //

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

-- Gives three words: when this server started, whether it syncs each commit, and its
-- incarnation.
CREATE PROCEDURE IF NOT EXISTS anylock_server_v2(OUT v_server VARBINARY(240))
SQL SECURITY INVOKER
BEGIN
    SET v_server = CONCAT_WS(' ',
        -- UUID_SHORT has the second of the start in these bits, and is far cheaper than the uptime.
        (UUID_SHORT() >> 24) & 4294967295,
        IF(@@innodb_flush_log_at_trx_commit IN (0, 2) OR (@@log_bin AND @@sync_binlog <> 1), 'off', 'on'),
        -- A copy of a server can have the same IDs, but not the same address. Only MySQL has a UUID.
        CONCAT_WS('/', /*!80000 @@server_uuid, */ @@global.server_id, @@port, LEFT(@@hostname, 128)));
END //

-- New tables get a marker, and so do those that never had one. Elsewhere a missing
-- marker shows a loss, which running this script again must not hide.
SELECT NOT EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'anylock_format')
    OR NOT EXISTS (SELECT 1 FROM information_schema.routines WHERE routine_schema = DATABASE() AND routine_name = 'anylock_apply_v2'),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
INTO @anylock_new, @anylock_clock //

CALL anylock_server_v2(@anylock_server) //

INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
SELECT 'marker', 'marker', -1, 0, @anylock_clock, CONCAT('new ', @anylock_server), @anylock_clock, 9223372036854775807
FROM DUAL WHERE @anylock_new
ON DUPLICATE KEY UPDATE turn = turn //

-- Every request reads this table, so none runs between the others' creation and the marker's.
CREATE TABLE IF NOT EXISTS anylock_format (
    version INT PRIMARY KEY
) ENGINE = InnoDB //

INSERT INTO anylock_format (version) VALUES (1) ON DUPLICATE KEY UPDATE version = version //

-- Locks the marker and brings it up to date. The arguments are those of anylock_marker_v2.
CREATE PROCEDURE IF NOT EXISTS anylock_update_marker_v2(v_quarantine BIGINT, v_seen BIGINT, v_seen_longest BIGINT, v_server VARBINARY(240))
SQL SECURITY INVOKER
BEGIN
    DECLARE v_marker BINARY(32) DEFAULT 'marker';
    DECLARE v_id BINARY(32);
    DECLARE v_clock, v_generation, v_began, v_span, v_longest, v_started, v_was_started BIGINT;
    DECLARE v_words, v_incarnation, v_was_incarnation VARBINARY(256);
    DECLARE v_cause, v_loss, v_sync, v_was_sync VARBINARY(16);

    INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
    VALUES (v_marker, 'marker', -1, 0, 0, 'missing 0 on unknown', 0, 9223372036854775807)
    ON DUPLICATE KEY UPDATE turn = turn;
    SELECT ticket, since, capacity, owner INTO v_generation, v_began, v_span, v_words FROM anylock_claim WHERE id = v_marker;
    SET v_clock = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
    SET v_cause           = SUBSTRING_INDEX(v_words, ' ', 1),
        v_was_started     = SUBSTRING_INDEX(SUBSTRING_INDEX(v_words, ' ', 2), ' ', -1),
        v_was_sync        = SUBSTRING_INDEX(SUBSTRING_INDEX(v_words, ' ', 3), ' ', -1),
        v_was_incarnation = SUBSTRING_INDEX(v_words, ' ', -1),
        v_started         = SUBSTRING_INDEX(v_server, ' ', 1),
        v_sync            = SUBSTRING_INDEX(SUBSTRING_INDEX(v_server, ' ', 2), ' ', -1),
        v_incarnation     = SUBSTRING_INDEX(v_server, ' ', -1);

    -- A length is noted every 30 s while it is in use, and a lease is trusted for that length.
    INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
    VALUES (CONCAT('quarantine ', v_quarantine), 'marker', -1, v_quarantine, 0, '', v_clock, 9223372036854775807)
    ON DUPLICATE KEY UPDATE since = v_clock;
    REPEAT
        SELECT MIN(id) INTO v_id FROM anylock_claim FORCE INDEX (by_queue)
        WHERE queue = 'marker' AND id <> v_marker AND since + capacity + 60000000 < v_clock;
        DELETE FROM anylock_claim WHERE id = v_id;
    UNTIL v_id IS NULL END REPEAT;
    SELECT MAX(capacity) INTO v_longest FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = 'marker' AND id <> v_marker;

    IF v_cause = 'missing' THEN
        SET v_loss = 'emptied';
    ELSEIF v_was_incarnation <> v_incarnation THEN
        SET v_loss = 'failover';
    ELSEIF v_seen > v_generation THEN
        SET v_loss = 'behind';
    ELSEIF 'off' IN (v_was_sync, v_sync) THEN
        -- The counter of UUID_SHORT carries into the start once in 16 million calls, which take over a minute.
        IF v_started <> v_was_started AND NOT (v_started = v_was_started + 1 AND v_started + 60 < v_clock DIV 1000000) THEN
            SET v_loss = 'restart';
        END IF;
    END IF;

    IF v_loss IS NOT NULL THEN
        SET v_cause = v_loss, v_generation = GREATEST(v_clock, v_generation + 1, v_seen + 1);
        SET v_span = GREATEST(v_longest, v_seen_longest, v_began + v_span - v_clock);
        SET v_began = v_clock;
    ELSEIF v_seen NOT IN (0, v_generation) THEN
        -- The loss came before this generation, even if another client took the tables for new.
        SET v_cause = IF(v_cause = 'new', 'emptied', v_cause), v_span = GREATEST(v_span, v_quarantine, v_seen_longest);
    ELSEIF v_clock < v_began + v_span THEN
        SET v_span = GREATEST(v_span, v_quarantine);
    END IF;
    UPDATE anylock_claim SET ticket = v_generation, since = v_began, capacity = v_span, owner = CONCAT(v_cause, ' ', v_server)
    WHERE id = v_marker;
END //

-- Checks the marker for a client whose quarantine has the given length, and begins
-- one if the server may have forgotten. v_seen and v_seen_longest are the generation
-- and the longest quarantine that the client was last told, or 0. v_began and v_ends
-- are 0 if there has been no quarantine.
CREATE PROCEDURE IF NOT EXISTS anylock_marker_v2(
    v_quarantine BIGINT, v_seen BIGINT, v_seen_longest BIGINT,
    OUT v_generation BIGINT, OUT v_cause VARBINARY(16), OUT v_began BIGINT, OUT v_ends BIGINT, OUT v_longest BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_server, v_words VARBINARY(256);
    DECLARE v_noted BIGINT;
    DECLARE v_updated BOOLEAN DEFAULT FALSE;

    CALL anylock_server_v2(v_server);
    checking: LOOP
        -- Only the marker has a ticket and an owner.
        SELECT MAX(ticket) AS generation,
               MAX(owner) AS words,
               MAX(IF(ticket > 0, since, 0)) AS began,
               MAX(IF(ticket > 0, since + capacity, 0)) AS ended,
               MAX(IF(ticket = 0, capacity, 0)) AS longest,
               MAX(IF(ticket = 0 AND capacity = v_quarantine, since, 0)) AS noted
        INTO v_generation, v_words, v_began, v_ends, v_longest, v_noted
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = 'marker';
        SET v_cause = SUBSTRING_INDEX(v_words, ' ', 1);

        -- Nearly every request leaves at once, without a lock or a write.
        IF v_updated OR (v_words = CONCAT(v_cause, ' ', v_server) AND v_seen IN (0, v_generation)
            AND v_noted > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) - 30000000)
        THEN
            LEAVE checking;
        END IF;
        CALL anylock_update_marker_v2(v_quarantine, v_seen, v_seen_longest, v_server);
        SET v_updated = TRUE;
    END LOOP;
    IF v_cause = 'new' THEN
        SET v_began = 0, v_ends = 0;
    END IF;
END //

-- Removes the expired rows of a queue. It goes by ID, since a DELETE over a range
-- would wait for the row after it, which belongs to another stripe.
CREATE PROCEDURE IF NOT EXISTS anylock_sweep_v2(v_queue VARBINARY(700), v_clock BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_id BINARY(32);
    DECLARE v_missing BOOLEAN DEFAULT FALSE;
    DECLARE expired CURSOR FOR
        SELECT id FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND expires <= v_clock;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET v_missing = TRUE;

    OPEN expired;
    FETCH expired INTO v_id;
    WHILE NOT v_missing DO
        SELECT MAX(id) INTO v_id FROM anylock_claim WHERE id = v_id FOR UPDATE /*!80000 NOWAIT */;
        DELETE FROM anylock_claim WHERE id = v_id;
        FETCH expired INTO v_id;
    END WHILE;
    CLOSE expired;
END //

-- Makes holders of the waiters at the front of a queue, and gives the ticket of
-- the last, or 0. With L the least capacity among the holders and the first
-- waiter, that waiter holds when there are fewer than L holders. An expired
-- claim is removed before it is passed over. So is a waiter from before the last
-- quarantine began, since later claims may have been granted and forgotten.
-- v_holders is their number, or NULL if it is unknown, and may be trusted until v_fresh.
CREATE PROCEDURE IF NOT EXISTS anylock_admit_v2(
    v_queue VARBINARY(700), v_clock BIGINT, v_began BIGINT, INOUT v_holders BIGINT, INOUT v_fresh BIGINT, OUT v_admitted BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_id BINARY(32);
    DECLARE v_room, v_most, v_ticket, v_since, v_expires BIGINT;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    SET v_admitted = 0;
    admitting: LOOP
        SET v_id = NULL;
        SELECT id, capacity, ticket, since, expires INTO v_id, v_room, v_ticket, v_since, v_expires
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn > 0 ORDER BY turn LIMIT 1;
        IF v_id IS NULL THEN
            LEAVE admitting;
        END IF;

        SELECT LEAST(v_room, capacity) INTO v_room
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn = 0 ORDER BY capacity LIMIT 1;
        IF v_holders IS NULL AND v_expires > v_clock AND v_room < 9223372036854775807 THEN
            SET v_most = v_room + 1;
            SELECT COUNT(*), LEAST(COALESCE(MIN(expires), v_expires), v_clock + 1000000) INTO v_holders, v_fresh
            FROM (SELECT expires FROM anylock_claim FORCE INDEX (by_queue)
                  WHERE queue = v_queue AND turn = 0 ORDER BY capacity LIMIT v_most) AS holders;
        END IF;

        IF v_expires <= v_clock OR v_fresh <= v_clock THEN
            CALL anylock_sweep_v2(v_queue, v_clock);
            SET v_holders = NULL, v_fresh = NULL;
        ELSEIF v_since >= v_began AND v_holders >= v_room THEN
            SET v_holders = IF(v_holders = v_room, v_holders, NULL); -- or else the count stopped early
            LEAVE admitting;
        ELSE
            SELECT id INTO v_id FROM anylock_claim WHERE id = v_id FOR UPDATE /*!80000 NOWAIT */;
            IF v_since < v_began THEN
                DELETE FROM anylock_claim WHERE id = v_id;
                SET v_holders = NULL;
            ELSE
                UPDATE anylock_claim SET turn = 0, since = v_clock WHERE id = v_id;
                SET v_admitted = v_ticket, v_holders = v_holders + 1, v_fresh = LEAST(v_fresh, v_expires);
            END IF;
        END IF;
    END LOOP;
END //

-- Selects, for each queue in a JSON array, its first waiter's ticket and whether
-- that waiter or a holder has expired. It loops because the optimizer seeks to
-- the front of a queue only when the queue is a constant.
CREATE PROCEDURE IF NOT EXISTS anylock_fronts_v1(v_queues MEDIUMTEXT CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_queue VARBINARY(700);
    DECLARE v_ticket, v_expires BIGINT;
    DECLARE v_fronts MEDIUMTEXT CHARACTER SET utf8mb4;
    DECLARE v_missing BOOLEAN DEFAULT FALSE;
    DECLARE v_hex VARBINARY(1400);
    DECLARE queues CURSOR FOR
        SELECT queue FROM JSON_TABLE(v_queues, '$[*]' COLUMNS (queue VARCHAR(1400) CHARACTER SET ascii PATH '$')) AS q;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET v_missing = TRUE;

    OPEN queues;
    FETCH queues INTO v_hex;
    WHILE NOT v_missing DO
        SET v_queue = UNHEX(v_hex), v_ticket = NULL, v_expires = 9223372036854775807;
        SELECT ticket, expires INTO v_ticket, v_expires
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn > 0 ORDER BY turn LIMIT 1;
        SELECT LEAST(v_expires, COALESCE(MIN(expires), v_expires)) INTO v_expires
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn = 0;
        SET v_fronts = CONCAT_WS(',', v_fronts, JSON_ARRAY(HEX(v_queue), v_ticket, v_expires)), v_missing = FALSE;
        FETCH queues INTO v_hex;
    END WHILE;
    CLOSE queues;

    SELECT queue, ticket, expires <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
    FROM JSON_TABLE(CONCAT('[', v_fronts, ']'), '$[*]' COLUMNS (
        queue   VARCHAR(1400) CHARACTER SET ascii PATH '$[0]',
        ticket  BIGINT                            PATH '$[1]',
        expires BIGINT                            PATH '$[2]')) AS fronts;
END //

-- Makes a holder again of a claim that has no row, unless it has a successor or no
-- room. It is for the quarantine from v_began to v_ends.
CREATE PROCEDURE IF NOT EXISTS anylock_reclaim_v2(
    v_queue VARBINARY(700), v_id BINARY(32), v_token BIGINT, v_capacity BIGINT, v_owner VARBINARY(256), v_ttl BIGINT,
    v_clock BIGINT, v_began BIGINT, v_ends BIGINT, OUT v_outcome VARBINARY(16))
SQL SECURITY INVOKER
reclaiming: BEGIN
    -- The greatest capacity of a claim that cannot hold beside this one. Going by
    -- capacity, which is in the index, spares each reader a look at all the others.
    DECLARE v_rival BIGINT DEFAULT IF(v_capacity = 1, 9223372036854775807, 1);
    DECLARE v_fits BIGINT;
    DECLARE v_refused BOOLEAN;
    DECLARE v_predecessor BINARY(32);

    SET v_outcome = 'gone';
    -- A successor counts even if it has since expired or been released.
    SELECT COUNT(*) > 0 INTO v_refused FROM anylock_claim FORCE INDEX (by_queue)
    WHERE queue = v_queue AND turn IN (-1, 0) AND capacity <= v_rival AND ticket >= v_token;
    IF v_refused THEN
        LEAVE reclaiming;
    END IF;
    REPEAT
        SELECT MIN(id) INTO v_predecessor FROM anylock_claim FORCE INDEX (by_queue)
        WHERE queue = v_queue AND turn = 0 AND capacity <= v_rival;
        UPDATE anylock_claim SET turn = -1, expires = v_ends WHERE id = v_predecessor;
    UNTIL v_predecessor IS NULL END REPEAT;

    -- Holders from before the quarantine take no room: their release may be what was forgotten.
    SELECT COALESCE(MIN(capacity), v_capacity) INTO v_fits FROM anylock_claim FORCE INDEX (by_queue)
    WHERE queue = v_queue AND turn = 0 AND capacity < v_capacity AND since >= v_began AND expires > v_clock;
    IF v_fits < 9223372036854775807 THEN
        SELECT COUNT(*) >= v_fits INTO v_refused FROM anylock_claim FORCE INDEX (by_queue)
        WHERE queue = v_queue AND turn = 0 AND since >= v_began AND expires > v_clock;
    END IF;
    IF NOT v_refused THEN
        INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
        VALUES (v_id, v_queue, 0, v_capacity, v_token, COALESCE(v_owner, ''), v_clock, v_clock + v_ttl);
        SET v_outcome = 'held';
    END IF;
END //

-- Carries out one request, whose stripe is locked. v_previous is the ticket that the stripe
-- had before if the request is to keep the tally, or else NULL. It reads only with
-- SELECT ... INTO, which unlike a subquery in SET or IF takes no locks, and never goes
-- by a count of affected rows.
--
-- Under the stripe's lock, only a stranger can have one of the queue's rows. To wait for it
-- would hold up every name in the batch and in its stripes. So MySQL reads NOWAIT
-- here, and MariaDB, which has none in a procedure, calls this with a timeout of 0.
CREATE PROCEDURE IF NOT EXISTS anylock_step_v2(
    v_kind VARBINARY(16), v_stripe INT, v_queue VARBINARY(700), v_id BINARY(32), v_new_id BINARY(32), v_owner VARBINARY(256),
    v_capacity BIGINT, v_ttl BIGINT, v_token BIGINT, v_mark BIGINT, v_previous BIGINT,
    v_clock BIGINT, v_began BIGINT, v_ends BIGINT, v_longest BIGINT,
    OUT v_outcome VARBINARY(16), OUT v_value BIGINT, OUT v_admitted BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_turn, v_since, v_expires, v_count, v_holders, v_fresh, v_drawn BIGINT;
    DECLARE v_tally BINARY(32);
    DECLARE v_quarantined, v_admitting BOOLEAN DEFAULT FALSE;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    SET v_quarantined = v_clock < v_ends, v_outcome = 'done', v_value = 0, v_admitted = 0;
    IF v_previous IS NOT NULL AND v_kind IN ('acquire', 'try', 'renew', 'release') THEN
        SET v_tally = CONCAT('tally ', v_stripe);
        SELECT CAST(owner AS SIGNED), expires INTO v_holders, v_fresh FROM anylock_claim FORCE INDEX (PRIMARY)
        WHERE id = v_tally AND queue = v_queue AND since = v_previous AND expires > v_clock;
    END IF;

    -- v_turn is NULL if the ID has no row, -1 for a tombstone, and -2 for a row of another queue.
    IF v_id IS NOT NULL THEN
        SELECT IF(queue = v_queue, turn, -2), ticket, since, expires INTO v_turn, v_value, v_since, v_expires
        FROM anylock_claim WHERE id = v_id FOR UPDATE /*!80000 NOWAIT */;
    END IF;

    IF v_kind IN ('acquire', 'try') THEN
        IF v_quarantined THEN
            SET v_outcome = 'quarantined';
        ELSEIF v_turn IS NOT NULL THEN
            SET v_outcome = 'gone';
        ELSE
            SET v_turn = 0, v_count = 0;
            SELECT turn + 1 INTO v_turn
            FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn >= 0 ORDER BY turn DESC LIMIT 1;
            -- Waiters that gave up leave gaps, so the span of turns is only an upper bound.
            IF v_kind = 'acquire' AND v_turn > 100000 THEN
                SELECT v_turn - MIN(turn) INTO v_count FROM anylock_claim WHERE queue = v_queue AND turn > 0;
                IF v_count >= 100000 THEN
                    SELECT COUNT(*) INTO v_count FROM anylock_claim WHERE queue = v_queue AND turn > 0 AND expires > v_clock;
                END IF;
            END IF;
            IF v_count >= 100000 THEN
                SET v_outcome = 'full';
            ELSE
                SELECT ticket INTO v_value FROM anylock_stripe WHERE stripe = v_stripe;
                INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
                VALUES (v_id, v_queue, v_turn, v_capacity, v_value, COALESCE(v_owner, ''), v_clock, v_clock + v_ttl);
                SET v_outcome = IF(v_turn = 0, 'held', 'waiting'), v_holders = IF(v_turn = 0, NULL, v_holders);
            END IF;
        END IF;

    ELSEIF v_kind = 'release' THEN
        IF v_turn >= 0 AND NOT v_quarantined THEN
            DELETE FROM anylock_claim WHERE id = v_id;
            SET v_outcome = IF(v_expires > v_clock, 'done', 'gone'), v_admitting = TRUE, v_holders = v_holders - (v_turn = 0);
        ELSEIF v_turn = -2 THEN
            SET v_outcome = 'gone';
        ELSE
            -- A holder's tombstone keeps its ticket, so that its predecessors stay out.
            SET v_expires = GREATEST(v_clock + 8000000, v_ends);
            INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
            VALUES (v_id, v_queue, -1, 0, 0, '', v_clock, v_expires)
            ON DUPLICATE KEY UPDATE turn = -1, ticket = IF(v_turn > 0, 0, ticket), expires = v_expires;
            SET v_outcome = IF(v_quarantined AND COALESCE(v_turn, 0) >= 0, 'done', 'gone'), v_holders = NULL;
        END IF;

    ELSEIF v_kind = 'renew' THEN
        -- With a token, the client knows that the claim holds.
        IF v_turn < 0 THEN
            SET v_outcome = 'gone';
        ELSEIF v_expires > v_clock AND IF(v_token > 0, v_turn = 0, v_since >= v_began AND NOT v_quarantined) THEN
            UPDATE anylock_claim SET expires = v_clock + v_ttl WHERE id = v_id;
            SET v_outcome = IF(v_turn = 0, 'held', 'waiting'), v_fresh = IF(v_turn = 0, LEAST(v_fresh, v_clock + v_ttl), v_fresh);
        ELSEIF v_expires > v_clock AND v_turn = 0 THEN
            SET v_outcome = 'gone'; -- a live holder stays: this may be a late renewal, from before its grant
        ELSE
            DELETE FROM anylock_claim WHERE id = v_id;
            SET v_outcome = 'gone', v_admitting = TRUE, v_holders = NULL;
            IF v_quarantined AND v_token > 0 THEN
                CALL anylock_reclaim_v2(v_queue, v_id, v_token, v_capacity, v_owner, v_ttl, v_clock, v_began, v_ends, v_outcome);
                SET v_value = v_token;
            END IF;
        END IF;

    ELSEIF v_kind = 'replace' THEN
        SELECT COUNT(*) INTO v_count FROM anylock_claim WHERE id = v_new_id AND turn >= 0;
        IF v_turn >= 0 AND v_expires > v_clock AND v_count = 0 THEN
            DELETE FROM anylock_claim WHERE id = v_new_id;
            UPDATE anylock_claim SET id = v_new_id WHERE id = v_id;
            -- The old ID is refused for as long as its holder could reclaim.
            INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
            VALUES (v_id, v_queue, -1, 0, 0, '', v_clock, GREATEST(v_clock + 8000000, v_ends, LEAST(v_expires, v_clock + v_longest)));
        ELSE
            SET v_outcome = IF(v_quarantined, 'quarantined', 'gone');
        END IF;

    ELSEIF v_kind = 'sweep' THEN
        CALL anylock_sweep_v2(v_queue, v_clock);
        SET v_admitting = TRUE;

    ELSEIF v_kind = 'mark' THEN
        IF v_mark > 0 THEN
            INSERT INTO anylock_mark (queue, mark) VALUES (v_queue, v_mark)
            ON DUPLICATE KEY UPDATE mark = GREATEST(mark, v_mark);
        END IF;
        SELECT mark INTO v_value FROM anylock_mark WHERE queue = v_queue;
        SET v_outcome = IF(v_quarantined, 'quarantined', 'done');

    ELSEIF v_kind = 'unmark' THEN
        DELETE FROM anylock_mark WHERE queue = v_queue;
    END IF;

    IF (v_admitting OR v_outcome = 'waiting') AND NOT v_quarantined THEN
        CALL anylock_admit_v2(v_queue, v_clock, v_began, v_holders, v_fresh, v_admitted);
    END IF;
    IF v_outcome = 'waiting' THEN
        IF v_admitted > 0 THEN
            SELECT turn INTO v_turn FROM anylock_claim WHERE id = v_id;
        END IF;
        IF v_turn = 0 THEN
            SET v_outcome = 'held';
        ELSEIF v_kind = 'try' THEN
            DELETE FROM anylock_claim WHERE id = v_id;
            SET v_outcome = 'busy';
        END IF;
    END IF;

    IF v_tally IS NOT NULL AND v_holders IS NOT NULL THEN
        SELECT ticket INTO v_drawn FROM anylock_stripe WHERE stripe = v_stripe;
        INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
        VALUES (v_tally, v_queue, -1, 0, 0, v_holders, v_drawn, v_fresh)
        ON DUPLICATE KEY UPDATE queue = v_queue, owner = v_holders, since = v_drawn, expires = v_fresh;
    END IF;
END //

-- Carries out a JSON array of requests, sorted by stripe, in a transaction of its
-- own. Once that has committed, it selects an array of results, or NULL if the
-- tables have a newer format. The other arguments are those of anylock_marker_v2.
-- Unless v_quarantine is 0, the marker follows the results.
CREATE PROCEDURE IF NOT EXISTS anylock_apply_v2(
    v_requests MEDIUMTEXT CHARACTER SET utf8mb4, v_quarantine BIGINT, v_seen BIGINT, v_seen_longest BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_kind, v_outcome, v_cause VARBINARY(16);
    DECLARE v_queue VARBINARY(700);
    DECLARE v_id, v_new_id BINARY(32);
    DECLARE v_owner VARBINARY(256);
    DECLARE v_version, v_stripe INT;
    DECLARE v_capacity, v_ttl, v_token, v_mark, v_previous, v_clock, v_value, v_admitted BIGINT;
    DECLARE v_generation, v_began, v_ends, v_longest BIGINT DEFAULT 0;
    DECLARE v_results MEDIUMBLOB;
    DECLARE v_missing, v_skip_locked BOOLEAN DEFAULT FALSE;
    DECLARE v_hex VARBINARY(1400);
    -- With UNHEX(queue) among its columns, MariaDB would make a file for this cursor at each call.
    DECLARE requests CURSOR FOR
        SELECT kind, stripe, queue, id, new_id, UNHEX(owner), capacity, ttl, token, mark, skip IN ('true', '1')
        FROM JSON_TABLE(v_requests, '$[*]' COLUMNS (
            n        FOR ORDINALITY,
            kind     VARCHAR(16)   CHARACTER SET ascii PATH '$.kind',
            stripe   INT                               PATH '$.stripe',
            queue    VARCHAR(1400) CHARACTER SET ascii PATH '$.queue',
            id       VARCHAR(32)   CHARACTER SET ascii PATH '$.id',
            new_id   VARCHAR(32)   CHARACTER SET ascii PATH '$.new_id',
            owner    VARCHAR(512)  CHARACTER SET ascii PATH '$.owner',
            capacity BIGINT                            PATH '$.capacity',
            ttl      BIGINT                            PATH '$.ttl',
            token    BIGINT                            PATH '$.token',
            mark     BIGINT                            PATH '$.mark',
            skip     VARCHAR(5)    CHARACTER SET ascii PATH '$.skip_locked')) AS r
        ORDER BY n;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET v_missing = TRUE;
    -- A lock timeout would otherwise undo only its own statement.
    DECLARE EXIT HANDLER FOR SQLEXCEPTION
    BEGIN
        ROLLBACK AND NO CHAIN NO RELEASE;
        RESIGNAL;
    END;

    -- Each read then sees what was committed before the stripe was locked, and no gap is locked.
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    SELECT COALESCE(MAX(version), 1) INTO v_version FROM anylock_format;
    IF v_version = 1 THEN
        IF v_quarantine > 0 THEN
            CALL anylock_marker_v2(v_quarantine, v_seen, v_seen_longest, v_generation, v_cause, v_began, v_ends, v_longest);
        END IF;
        OPEN requests;
        applying: LOOP
            SET v_missing = FALSE;
            FETCH requests INTO v_kind, v_stripe, v_hex, v_id, v_new_id, v_owner, v_capacity, v_ttl, v_token, v_mark, v_skip_locked;
            IF v_missing THEN
                LEAVE applying;
            END IF;

            SET v_queue = UNHEX(v_hex), v_previous = NULL, v_clock = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
            IF v_capacity BETWEEN 32 AND 9223372036854775806 THEN
                SELECT ticket INTO v_previous FROM anylock_stripe WHERE stripe = v_stripe FOR UPDATE;
            END IF;
            IF v_kind <> 'mark' OR v_mark > 0 THEN
                -- Following the clock, and holders' tokens, keeps tickets rising even if data is lost.
                SET v_clock = GREATEST(v_clock, COALESCE(v_token, 0));
                INSERT INTO anylock_stripe (stripe, ticket) VALUES (v_stripe, v_clock)
                ON DUPLICATE KEY UPDATE ticket = GREATEST(ticket + 1, v_clock);
                -- Read again, since the statement above may have waited.
                SET v_clock = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
            END IF;

            IF v_skip_locked THEN
                SAVEPOINT step;
            END IF;
            BEGIN
                -- MariaDB and MySQL each have a number for a row that is locked.
                DECLARE EXIT HANDLER FOR 1205, 3572
                BEGIN
                    IF v_skip_locked IS NOT TRUE OR @@innodb_rollback_on_timeout THEN
                        RESIGNAL SET MYSQL_ERRNO = 1205;
                    END IF;
                    ROLLBACK TO SAVEPOINT step;
                    SET v_outcome = 'locked', v_value = 0, v_admitted = 0;
                END;
                /*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
                CALL anylock_step_v2(v_kind, v_stripe, v_queue, v_id, v_new_id, v_owner, v_capacity, v_ttl, v_token, v_mark,
                                     v_previous, v_clock, v_began, v_ends, v_longest, v_outcome, v_value, v_admitted);
            END;
            SET v_results = CONCAT_WS(',', v_results,
                CONCAT('{"outcome":"', v_outcome, '","value":', v_value, ',"admitted":', v_admitted, '}'));
        END LOOP;
        CLOSE requests;
        IF v_quarantine > 0 THEN
            SET v_results = CONCAT(v_results, ',{"generation":', v_generation, ',"longest":', v_longest, ',"cause":"', v_cause,
                '","age":', v_clock - v_began, ',"left":', GREATEST(v_ends - v_clock, 0), '}');
        END IF;
    END IF;
    -- read_only does not stop an administrator. It is a number in some versions and a word in others.
    IF CONCAT(@@global.read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, MESSAGE_TEXT = 'The server is read_only';
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT CONCAT('[', v_results, ']') AS results;
END //

-- For clients that know of no quarantine.
CREATE PROCEDURE IF NOT EXISTS anylock_apply_v1(v_requests MEDIUMTEXT CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
BEGIN
    CALL anylock_apply_v2(v_requests, 0, 0, 0);
END //

DELIMITER ;
