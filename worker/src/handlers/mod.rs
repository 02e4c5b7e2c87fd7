//! The ways in which a job reaches a program.

pub mod exec;
pub mod job_variables;
pub mod orphans;
mod payload_file;
pub mod process;
pub mod program;

use std::{collections::BTreeMap, ffi::OsString, sync::Arc};

use procx_crds::settings::{HandlerKind, HandlerSettings};

use crate::{Error, Result, handler::Handler, queue::Source};

pub type Environment = BTreeMap<OsString, OsString>;

/// Everything that a handler is made from.
#[derive(Clone)]
pub struct Setup {
    pub settings: HandlerSettings,
    /// The program and its arguments.
    pub command_line: Vec<OsString>,
    /// What programs see besides a job's own variables.
    pub environment: Environment,
    /// Gather each job's [`Output`](crate::handler::Output).
    pub wants_results: bool,
    /// For locks.
    pub source: Arc<dyn Source>,
    pub context: crate::drivers::Context,
}

pub fn build(setup: Setup) -> Result<Arc<dyn Handler>> {
    match setup.settings.handler {
        HandlerKind::Exec => Ok(Arc::new(exec::Exec::new(setup)?)),
        _ => Err(Error::setting("handler", "this handler is not written yet")),
    }
}
