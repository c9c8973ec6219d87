-- name: create
DO $$
DECLARE
    api_role    name;
    publication name;
    home        name;
    other       name;
BEGIN
    IF to_regclass('anylock_fence') IS NULL THEN
        -- Only READ COMMITTED sees a table that is made during the wait for the lock. A caller
        -- that has begun a transaction must have asked for it.
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        END IF;
        -- Without the lock, two sessions that create the table at once collide in the catalog.
        PERFORM pg_advisory_xact_lock(hashtext('anylock_fence'));
    END IF;

    -- The default search path leads each role to its own schema. Writers that got a table
    -- each would not fence one another.
    SELECT nspname INTO home FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = to_regclass('anylock_fence');
    home := coalesce(home, current_schema());
    SELECT nspname INTO other FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = 'anylock_fence' AND nspname <> home AND current_setting('search_path') LIKE '%$user%'
      AND (home = current_user OR nspname IN (SELECT rolname FROM pg_roles));
    IF FOUND THEN
        RAISE 'this role would use the table in the schema %, and another role that in %, so neither would fence the other: add search_path to the connection string, so that all writers of a resource find one table', home, other;
    END IF;

    -- IF NOT EXISTS needs the privilege even for a table that exists.
    IF to_regclass('anylock_fence') IS NOT NULL THEN
        RETURN;
    END IF;
    BEGIN
        CREATE TABLE anylock_fence (
            resource bytea PRIMARY KEY,
            token    bigint NOT NULL
        );
    EXCEPTION WHEN duplicate_table THEN
        RETURN;
    END;

    -- Supabase grants each new table to the roles of its public API.
    FOR api_role IN SELECT rolname FROM pg_roles WHERE rolname IN ('anon', 'authenticated') AND rolname <> current_user LOOP
        EXECUTE format('REVOKE ALL ON anylock_fence FROM %I', api_role);
    END LOOP;

    -- A subscriber stops at the first change to a table that it lacks. An unlogged table
    -- would not be published, but a crash would empty it and so let stale tokens in.
    IF EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput') THEN
        SELECT pubname INTO publication FROM pg_publication_tables
        WHERE schemaname = current_schema() AND tablename = 'anylock_fence';
        IF FOUND THEN
            RAISE 'the publication % would send the table to subscribers that may lack it: create it on them and then here, as docs/fencing.md shows', publication;
        END IF;
    END IF;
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
