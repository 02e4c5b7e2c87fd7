CREATE TABLE procx_jobs (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_at timestamptz NOT NULL DEFAULT now() CHECK (isfinite(run_at)),
    created_at timestamptz NOT NULL DEFAULT now(),
    claimed_at timestamptz,
    lease_until timestamptz,
    token bigint,
    attempts integer NOT NULL DEFAULT 0,
    queue text COLLATE "C" NOT NULL,
    worker text,
    job_id text,
    deduplication_key text,
    attributes json,
    payload bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);
CREATE INDEX procx_jobs_waiting ON procx_jobs (queue, run_at, seq) WHERE lease_until IS NULL;
CREATE INDEX procx_jobs_running ON procx_jobs (queue, lease_until) WHERE lease_until IS NOT NULL;
CREATE UNIQUE INDEX procx_jobs_unique ON procx_jobs (queue, deduplication_key)
    WHERE deduplication_key IS NOT NULL;

CREATE TABLE procx_dead (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    failed_at timestamptz NOT NULL DEFAULT now(),
    attempts integer NOT NULL,
    queue text COLLATE "C" NOT NULL,
    job_id text NOT NULL,
    error text NOT NULL,
    stderr text NOT NULL,
    attributes json,
    payload bytea NOT NULL
);
CREATE INDEX procx_dead_queue ON procx_dead (queue, seq);

CREATE FUNCTION procx_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('procx_jobs', queue) FROM (SELECT DISTINCT queue FROM added) AS queues;
    RETURN NULL;
END
$$;
CREATE TRIGGER procx_notify AFTER INSERT ON procx_jobs REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION procx_notify();
