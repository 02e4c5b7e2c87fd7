//! The identity and client settings that SQS, DynamoDB and S3 share.
