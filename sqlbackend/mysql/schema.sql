-- anylock's tables for MySQL and MariaDB, format 1. Times are microseconds since
-- 1970. Text is binary, since every collation equates some distinct names.

DELIMITER //

-- A procedure keeps the mode that it was created under.
SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION' //

CREATE TABLE IF NOT EXISTS anylock_format (
    version INT PRIMARY KEY
) ENGINE = InnoDB //

INSERT INTO anylock_format (version) VALUES (1) ON DUPLICATE KEY UPDATE version = version //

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
    since    BIGINT         NOT NULL,
    expires  BIGINT         NOT NULL,
    INDEX by_queue (queue, turn, capacity)
) ENGINE = InnoDB //

CREATE TABLE IF NOT EXISTS anylock_mark (
    queue VARBINARY(700) PRIMARY KEY,
    mark  BIGINT         NOT NULL
) ENGINE = InnoDB //

-- Removes the expired rows of a queue. It goes by ID, since a DELETE over a range
-- would wait for the row after it, which belongs to another stripe.
CREATE PROCEDURE IF NOT EXISTS anylock_sweep_v1(v_queue VARBINARY(700), v_clock BIGINT)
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
        DELETE FROM anylock_claim WHERE id = v_id;
        FETCH expired INTO v_id;
    END WHILE;
    CLOSE expired;
END //

-- Makes holders of the waiters at the front of a queue, and gives the ticket of
-- the last, or 0. With L the least capacity among the holders and the first
-- waiter, that waiter holds when there are fewer than L holders. An expired
-- claim is removed before it is passed over.
CREATE PROCEDURE IF NOT EXISTS anylock_admit_v1(v_queue VARBINARY(700), v_clock BIGINT, OUT v_admitted BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_id BINARY(32);
    DECLARE v_room, v_ticket, v_holders BIGINT;
    DECLARE v_expired BOOLEAN;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    SET v_admitted = 0;
    admitting: LOOP
        SET v_id = NULL, v_holders = 0;
        SELECT id, capacity, ticket, expires <= v_clock INTO v_id, v_room, v_ticket, v_expired
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn > 0 ORDER BY turn LIMIT 1;
        IF v_id IS NULL THEN
            LEAVE admitting;
        END IF;

        SELECT LEAST(v_room, capacity) INTO v_room
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn = 0 ORDER BY capacity LIMIT 1;
        IF NOT v_expired AND v_room < 9223372036854775807 THEN
            SELECT COUNT(*), COALESCE(MIN(expires) <= v_clock, FALSE) INTO v_holders, v_expired
            FROM (SELECT expires FROM anylock_claim FORCE INDEX (by_queue)
                  WHERE queue = v_queue AND turn = 0 ORDER BY capacity LIMIT v_room) AS holders;
        END IF;

        IF v_expired THEN
            CALL anylock_sweep_v1(v_queue, v_clock);
        ELSEIF v_holders < v_room THEN
            UPDATE anylock_claim SET turn = 0 WHERE id = v_id;
            SET v_admitted = v_ticket;
        ELSE
            LEAVE admitting;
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
    DECLARE queues CURSOR FOR
        SELECT UNHEX(queue) FROM JSON_TABLE(v_queues, '$[*]' COLUMNS (queue VARCHAR(1400) CHARACTER SET ascii PATH '$')) AS q;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET v_missing = TRUE;

    OPEN queues;
    FETCH queues INTO v_queue;
    WHILE NOT v_missing DO
        SET v_ticket = NULL, v_expires = 9223372036854775807;
        SELECT ticket, expires INTO v_ticket, v_expires
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn > 0 ORDER BY turn LIMIT 1;
        SELECT LEAST(v_expires, COALESCE(MIN(expires), v_expires)) INTO v_expires
        FROM anylock_claim FORCE INDEX (by_queue) WHERE queue = v_queue AND turn = 0;
        SET v_fronts = CONCAT_WS(',', v_fronts, JSON_ARRAY(HEX(v_queue), v_ticket, v_expires)), v_missing = FALSE;
        FETCH queues INTO v_queue;
    END WHILE;
    CLOSE queues;

    SELECT queue, ticket, expires <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
    FROM JSON_TABLE(CONCAT('[', v_fronts, ']'), '$[*]' COLUMNS (
        queue   VARCHAR(1400) CHARACTER SET ascii PATH '$[0]',
        ticket  BIGINT                            PATH '$[1]',
        expires BIGINT                            PATH '$[2]')) AS fronts;
END //

-- Carries out one request. It reads only with SELECT ... INTO, which unlike a
-- subquery in SET or IF takes no locks, and never goes by a count of affected rows.
CREATE PROCEDURE IF NOT EXISTS anylock_step_v1(
    v_kind VARBINARY(16), v_stripe INT, v_queue VARBINARY(700), v_id BINARY(32), v_owner VARBINARY(256),
    v_capacity BIGINT, v_ttl BIGINT, v_mark BIGINT,
    OUT v_outcome VARBINARY(16), OUT v_value BIGINT, OUT v_admitted BIGINT)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_clock, v_turn, v_expires, v_count BIGINT;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    -- Following the clock keeps tickets rising even if data is lost.
    SET v_clock = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
    INSERT INTO anylock_stripe (stripe, ticket) VALUES (v_stripe, v_clock)
    ON DUPLICATE KEY UPDATE ticket = GREATEST(ticket + 1, v_clock);
    -- Read again, since the statement above may have waited.
    SET v_clock = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
    SET v_outcome = 'done', v_value = 0, v_admitted = 0;

    IF v_kind IN ('acquire', 'try') THEN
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
        SELECT expires INTO v_expires FROM anylock_claim WHERE id = v_id; -- a tombstone
        IF v_expires IS NOT NULL THEN
            SET v_outcome = 'gone';
        ELSEIF v_count >= 100000 THEN
            SET v_outcome = 'full';
        ELSE
            SELECT ticket INTO v_value FROM anylock_stripe WHERE stripe = v_stripe;
            INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
            VALUES (v_id, v_queue, v_turn, v_capacity, v_value, COALESCE(v_owner, ''), v_clock, v_clock + v_ttl);
            SET v_outcome = IF(v_turn = 0, 'held', 'waiting');
        END IF;

    ELSEIF v_kind IN ('renew', 'release') THEN
        SELECT turn, ticket, expires INTO v_turn, v_value, v_expires
        FROM anylock_claim FORCE INDEX (PRIMARY) WHERE id = v_id AND queue = v_queue AND turn >= 0;
        IF v_expires IS NULL THEN
            SET v_outcome = 'gone';
            IF v_kind = 'release' THEN
                INSERT INTO anylock_claim (id, queue, turn, capacity, ticket, owner, since, expires)
                VALUES (v_id, v_queue, -1, 0, 0, '', v_clock, v_clock + 8000000)
                ON DUPLICATE KEY UPDATE id = id;
            END IF;
        ELSEIF v_kind = 'renew' AND v_expires > v_clock THEN
            UPDATE anylock_claim SET expires = v_clock + v_ttl WHERE id = v_id;
            SET v_outcome = IF(v_turn = 0, 'held', 'waiting');
        ELSE
            DELETE FROM anylock_claim WHERE id = v_id;
            CALL anylock_admit_v1(v_queue, v_clock, v_admitted);
            SET v_outcome = IF(v_expires > v_clock, 'done', 'gone');
        END IF;

    ELSEIF v_kind = 'sweep' THEN
        CALL anylock_sweep_v1(v_queue, v_clock);
        CALL anylock_admit_v1(v_queue, v_clock, v_admitted);

    ELSEIF v_kind = 'mark' THEN
        IF v_mark > 0 THEN
            INSERT INTO anylock_mark (queue, mark) VALUES (v_queue, v_mark)
            ON DUPLICATE KEY UPDATE mark = GREATEST(mark, v_mark);
        END IF;
        SELECT mark INTO v_value FROM anylock_mark WHERE queue = v_queue;

    ELSEIF v_kind = 'unmark' THEN
        DELETE FROM anylock_mark WHERE queue = v_queue;
    END IF;

    IF v_outcome = 'waiting' THEN
        CALL anylock_admit_v1(v_queue, v_clock, v_admitted);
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
END //

-- Carries out a JSON array of requests, sorted by stripe, in a transaction of its
-- own. Once that has committed, it selects an array of results, or NULL if the
-- tables have a newer format.
CREATE PROCEDURE IF NOT EXISTS anylock_apply_v1(v_requests MEDIUMTEXT CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
BEGIN
    DECLARE v_kind, v_outcome VARBINARY(16);
    DECLARE v_queue VARBINARY(700);
    DECLARE v_id BINARY(32);
    DECLARE v_owner VARBINARY(256);
    DECLARE v_version, v_stripe INT;
    DECLARE v_capacity, v_ttl, v_mark, v_value, v_admitted BIGINT;
    DECLARE v_results MEDIUMBLOB;
    DECLARE v_missing BOOLEAN DEFAULT FALSE;
    DECLARE requests CURSOR FOR
        SELECT kind, stripe, UNHEX(queue), id, UNHEX(owner), capacity, ttl, mark
        FROM JSON_TABLE(v_requests, '$[*]' COLUMNS (
            n        FOR ORDINALITY,
            kind     VARCHAR(16)   CHARACTER SET ascii PATH '$.kind',
            stripe   INT                               PATH '$.stripe',
            queue    VARCHAR(1400) CHARACTER SET ascii PATH '$.queue',
            id       VARCHAR(32)   CHARACTER SET ascii PATH '$.id',
            owner    VARCHAR(512)  CHARACTER SET ascii PATH '$.owner',
            capacity BIGINT                            PATH '$.capacity',
            ttl      BIGINT                            PATH '$.ttl',
            mark     BIGINT                            PATH '$.mark')) AS r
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
        OPEN requests;
        applying: LOOP
            SET v_missing = FALSE;
            FETCH requests INTO v_kind, v_stripe, v_queue, v_id, v_owner, v_capacity, v_ttl, v_mark;
            IF v_missing THEN
                LEAVE applying;
            END IF;
            CALL anylock_step_v1(v_kind, v_stripe, v_queue, v_id, v_owner, v_capacity, v_ttl, v_mark,
                                 v_outcome, v_value, v_admitted);
            SET v_results = CONCAT_WS(',', v_results,
                CONCAT('{"outcome":"', v_outcome, '","value":', v_value, ',"admitted":', v_admitted, '}'));
        END LOOP;
        CLOSE requests;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT CONCAT('[', v_results, ']') AS results;
END //

DELIMITER ;
