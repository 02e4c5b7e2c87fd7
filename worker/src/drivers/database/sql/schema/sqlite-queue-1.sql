CREATE TABLE procx_jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    run_at REAL NOT NULL DEFAULT (round((julianday('now') - 2440587.5) * 86400, 3)),
    created_at REAL NOT NULL DEFAULT (round((julianday('now') - 2440587.5) * 86400, 3)),
    claimed_at REAL,
    lease_until REAL,
    token INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    queue TEXT NOT NULL,
    worker TEXT,
    job_id TEXT,
    deduplication_key TEXT,
    attributes TEXT,
    payload BLOB NOT NULL,
    CONSTRAINT run_at_is_unix_seconds CHECK (typeof(run_at) IN ('real', 'integer'))
);
CREATE INDEX procx_jobs_state ON procx_jobs (queue, lease_until, run_at);
CREATE UNIQUE INDEX procx_jobs_unique ON procx_jobs (queue, deduplication_key)
    WHERE deduplication_key IS NOT NULL;

CREATE TABLE procx_dead (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    failed_at REAL NOT NULL DEFAULT (round((julianday('now') - 2440587.5) * 86400, 3)),
    attempts INTEGER NOT NULL,
    queue TEXT NOT NULL,
    job_id TEXT NOT NULL,
    error TEXT NOT NULL,
    stderr TEXT NOT NULL,
    attributes TEXT,
    payload BLOB NOT NULL
);
CREATE INDEX procx_dead_queue ON procx_dead (queue);
