CREATE TABLE procx_claims (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    token TEXT,
    worker TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    claimed_at REAL NOT NULL,
    due_at REAL NOT NULL,
    PRIMARY KEY (scope, name)
) WITHOUT ROWID;
