//! Runs procx on Kubernetes.
//!
//! `plan` and `explain` are pure: from a resource and what was `observed`, the first gives the
//! children and the second the status. `control` is the one loop around them that does the I/O.

mod cli;
mod control;
mod definitions;
mod explain;
mod finding;
mod kinds;
mod observed;
mod owner;
mod plan;
mod reference;
mod report;

pub use cli::main;
