-- name: create
DO $$
BEGIN
    -- IF NOT EXISTS alone fails when two sessions create the table at once.
    PERFORM pg_advisory_xact_lock(hashtext('anylock_fence'));
    CREATE TABLE IF NOT EXISTS anylock_fence (
        resource bytea PRIMARY KEY,
        token    bigint NOT NULL
    );
END
$$

-- name: raise
-- The row is written even for an equal token. Above READ COMMITTED, that fails a
-- transaction whose snapshot predates another guarded one.
INSERT INTO anylock_fence AS fence (resource, token) VALUES ($1, $2)
ON CONFLICT (resource) DO UPDATE SET token = greatest(fence.token, excluded.token)
RETURNING token

-- name: forget
DELETE FROM anylock_fence WHERE resource = $1
