//! Other spellings of settings, as the tools that procx replaces have them.

/// Variables and the flags that they stand for. The flag's own `PROCX_*` variable wins.
pub const VARIABLES: &[(&str, &str)] = &[
    ("AWS_SDK_LOAD_CONFIG", "aws-load-config"),
    ("LOG_LEVEL", "log-level"),
    ("PROCX_AWS_SQS_ROLE_ARN", "aws-role-arn"),
    ("PROCX_GCP_SUBSCRIPTION", "gcp-pubsub-subscription"),
    ("PROCX_REDIS_TLS_INSECURE", "redis-tls-skip-verify"),
];

/// Variables that only one command reads: the command, the variable and the flag.
pub const COMMAND_VARIABLES: &[(&str, &str, &str)] = &[
    ("fanout", "loggerLevel", "log-level"),
    ("feed", "SQSJFR_CHECK_INTERVAL", "check-interval"),
    ("feed", "SQSJFR_DRY_RUN", "dry-run"),
    ("feed", "SQSJFR_LOG_LEVEL", "log-level"),
    ("feed", "SQSJFR_MESSAGE_TEMPLATE", "message-template"),
    ("feed", "SQSJFR_QUEUE_URL", "queue-url"),
    ("feed", "SQSJFR_STATS_PORT", "stats-port"),
];

/// Flags and the flags that they stand for.
pub const FLAGS: &[(&str, &str)] = &[("redis-steam-consumer-name", "redis-stream-consumer-name")];
