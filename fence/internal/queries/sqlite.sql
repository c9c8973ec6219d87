-- name: create
CREATE TABLE IF NOT EXISTS anylock_fence (
    resource BLOB PRIMARY KEY,
    token    INTEGER NOT NULL
) WITHOUT ROWID

-- name: raise
INSERT INTO anylock_fence (resource, token) VALUES (?, ?)
ON CONFLICT (resource) DO UPDATE SET token = max(token, excluded.token)
RETURNING token

-- name: forget
DELETE FROM anylock_fence WHERE resource = ?
