CREATE TABLE IF NOT EXISTS procx_jobs (
    seq bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    run_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    created_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    claimed_at datetime(6),
    lease_until datetime(6),
    token bigint,
    attempts int NOT NULL DEFAULT 0,
    queue varbinary(255) NOT NULL,
    worker blob,
    job_id blob,
    deduplication_key varbinary(255),
    attributes json,
    payload longblob NOT NULL,
    KEY procx_jobs_state (queue, lease_until, run_at, seq),
    UNIQUE KEY procx_jobs_unique (queue, deduplication_key)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS procx_dead (
    seq bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    failed_at datetime(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    attempts int NOT NULL,
    queue varbinary(255) NOT NULL,
    job_id blob NOT NULL,
    error longtext NOT NULL,
    stderr longtext NOT NULL,
    attributes json,
    payload longblob NOT NULL,
    KEY procx_dead_queue (queue, seq)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
