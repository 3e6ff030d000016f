-- pendauth's tables and functions, for PostgreSQL 11 or newer.
--
-- Everything is bytea, because text refuses NUL and jsonb rewrites its input.
-- Read it with convert_from(record, 'UTF8'). Rows are keyed by SHA-256, because
-- an index entry is limited to about 2.7 kB.

CREATE TABLE pendauth_pending (
    key_hash   bytea PRIMARY KEY,
    record     bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON pendauth_pending (expires_at);

CREATE TABLE pendauth_records (
    owner_hash bytea,
    name_hash  bytea,
    owner      bytea NOT NULL,
    name       bytea NOT NULL,
    record     bytea NOT NULL,
    PRIMARY KEY (owner_hash, name_hash)
);

CREATE TABLE pendauth_tombstones (
    owner_hash bytea PRIMARY KEY,
    tombstone  bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON pendauth_tombstones (expires_at);

-- Deletes up to batch expired rows from each table and returns how many.
-- It waits for no row, so a write that ends with it cannot deadlock on it.
CREATE FUNCTION pendauth_sweep(batch integer) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    pending    bigint;
    tombstones bigint;
BEGIN
    DELETE FROM pendauth_pending WHERE key_hash = ANY (ARRAY(
        SELECT key_hash FROM pendauth_pending WHERE expires_at <= now()
        ORDER BY expires_at LIMIT batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS pending = ROW_COUNT;
    DELETE FROM pendauth_tombstones WHERE owner_hash = ANY (ARRAY(
        SELECT owner_hash FROM pendauth_tombstones WHERE expires_at <= now()
        ORDER BY expires_at LIMIT batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS tombstones = ROW_COUNT;
    RETURN pending + tombstones;
END $$;

-- A write that adds one expiring row removes several, so they cannot pile up.
CREATE FUNCTION pendauth_save(key bytea, next_record bytea, ttl_ms bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pendauth_pending
    VALUES (sha256(key), next_record, clock_timestamp() + ttl_ms * interval '1 millisecond')
    ON CONFLICT (key_hash) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at;
    PERFORM pendauth_sweep(8);
END $$;

-- Returns the record, or else the owner's tombstone, from one snapshot.
CREATE FUNCTION pendauth_get(the_owner bytea, the_name bytea) RETURNS bytea LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        (SELECT record FROM pendauth_records WHERE owner_hash = sha256(the_owner) AND name_hash = sha256(the_name)),
        (SELECT tombstone FROM pendauth_tombstones WHERE owner_hash = sha256(the_owner) AND expires_at > clock_timestamp()));
END $$;

-- Locks subject until commit. A row lock would not do, as the row may not exist.
CREATE FUNCTION pendauth_lock(subject bytea, shared boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id bigint := ('x' || left(encode(sha256(subject), 'hex'), 16))::bit(64)::bigint;
BEGIN
    -- A stricter level keeps a snapshot from before the lock, and would miss
    -- what the last holder wrote. The adapter answers by asking for this level.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE serialization_failure USING MESSAGE = 'pendauth needs a READ COMMITTED transaction';
    END IF;
    IF shared THEN
        PERFORM pg_advisory_xact_lock_shared(id);
    ELSE
        PERFORM pg_advisory_xact_lock(id);
    END IF;
END $$;

-- An absent record is NULL or empty: drivers differ on how they send nil.
CREATE FUNCTION pendauth_swap(the_owner bytea, the_name bytea, old_record bytea, next_record bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pendauth_lock(sha256(the_owner), shared => true);
    PERFORM pendauth_lock(sha256(the_owner) || sha256(the_name), shared => false);
    IF pendauth_get(the_owner, the_name) IS DISTINCT FROM nullif(old_record, '') THEN
        RETURN false;
    END IF;
    IF nullif(next_record, '') IS NULL THEN
        DELETE FROM pendauth_records WHERE owner_hash = sha256(the_owner) AND name_hash = sha256(the_name);
    ELSE
        INSERT INTO pendauth_records
        VALUES (sha256(the_owner), sha256(the_name), the_owner, the_name, next_record)
        ON CONFLICT (owner_hash, name_hash) DO UPDATE SET record = excluded.record;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION pendauth_erase(the_owner bytea, next_tombstone bytea, ttl_ms bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pendauth_lock(sha256(the_owner), shared => false);
    DELETE FROM pendauth_records WHERE owner_hash = sha256(the_owner);
    INSERT INTO pendauth_tombstones
    VALUES (sha256(the_owner), next_tombstone, clock_timestamp() + ttl_ms * interval '1 millisecond')
    ON CONFLICT (owner_hash) DO UPDATE SET tombstone = excluded.tombstone, expires_at = excluded.expires_at;
    PERFORM pendauth_sweep(8);
END $$;
