CREATE TABLE procx_claims (
    scope text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    token text,
    worker text NOT NULL,
    attempts integer NOT NULL,
    claimed_at timestamptz NOT NULL,
    due_at timestamptz NOT NULL,
    PRIMARY KEY (scope, name)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
