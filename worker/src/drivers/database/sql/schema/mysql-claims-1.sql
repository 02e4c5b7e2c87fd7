CREATE TABLE IF NOT EXISTS procx_claims (
    scope varbinary(255) NOT NULL,
    name varbinary(255) NOT NULL,
    token varbinary(255),
    worker blob NOT NULL,
    attempts int NOT NULL,
    claimed_at datetime(6) NOT NULL,
    due_at datetime(6) NOT NULL,
    PRIMARY KEY (scope, name)
) ENGINE = InnoDB;
