//! The settings of procx, each declared once, and the Kubernetes resources that carry them.
//!
//! A documented field here gives a setting its flag, its `PROCX_*` variable, its place in a custom
//! resource and its row in the reference. Nothing in this crate does I/O.

pub mod aliases;
pub mod crontab;
pub mod endpoint;
pub mod flags;
mod rate;
#[cfg(feature = "resources")]
pub mod resources;
pub mod results;
mod secret;
pub mod settings;
mod span;
pub mod status;
pub mod topology;

pub use endpoint::Endpoint;
pub use rate::Rate;
pub use secret::{Secret, SecretKeyRef};
pub use span::Span;
