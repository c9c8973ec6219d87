-- name: probe
SELECT token FROM anylock_fence LIMIT 0

-- name: create
-- Every text collation equates some distinct names, hence VARBINARY.
CREATE TABLE IF NOT EXISTS anylock_fence (
    resource VARBINARY(512) PRIMARY KEY,
    token    BIGINT NOT NULL
) ENGINE = InnoDB

-- name: raise
INSERT INTO anylock_fence (resource, token) VALUES (?, ?)
ON DUPLICATE KEY UPDATE token = GREATEST(token, VALUES(token))

-- name: read
-- A plain read could answer from an old snapshot.
SELECT token FROM anylock_fence WHERE resource = ? FOR UPDATE

-- name: forget
DELETE FROM anylock_fence WHERE resource = ?
