-- name: probe
SELECT token FROM anylock_fence LIMIT 0

-- name: create
-- Every text collation equates some distinct names, hence VARBINARY.
CREATE TABLE IF NOT EXISTS anylock_fence (
    resource VARBINARY(512) PRIMARY KEY,
    token    BIGINT NOT NULL
) ENGINE = InnoDB

-- name: raise
-- A resource comes in hex, since a session may convert what it takes for text.
INSERT INTO anylock_fence (resource, token) VALUES (UNHEX(?), ?)
ON DUPLICATE KEY UPDATE token = GREATEST(token, VALUES(token))

-- name: read
-- A plain read could answer from an old snapshot.
SELECT token FROM anylock_fence WHERE resource = UNHEX(?) FOR UPDATE

-- name: forget
DELETE FROM anylock_fence WHERE resource = UNHEX(?)
