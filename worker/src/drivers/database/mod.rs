//! What the database drivers share: the managed table, and jobs that a user's queries find.

pub mod claims;
pub mod go_json;
pub mod queries;
pub mod rows;
#[cfg(feature = "sql")]
pub mod sql;
pub mod url;
