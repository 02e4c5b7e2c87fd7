//! The ways in which a job reaches a program.

mod command;
pub mod exec;
pub mod function;
#[cfg(feature = "http")]
pub mod http;
pub mod job_variables;
mod launch;
pub mod orphans;
pub mod payload_file;
pub mod process;
pub mod program;
#[cfg(target_os = "linux")]
mod quick_child;
mod stream;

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
    refuse_foreign_settings(&setup.settings)?;
    match setup.settings.handler {
        HandlerKind::Exec => Ok(Arc::new(exec::Exec::new(setup)?)),
        HandlerKind::Stream => Ok(Arc::new(stream::Stream::new(setup)?)),
        HandlerKind::Command => Ok(Arc::new(command::Command::new(setup)?)),
        #[cfg(feature = "http")]
        HandlerKind::Http => Ok(Arc::new(http::Http::new(setup)?)),
        #[cfg(not(feature = "http"))]
        HandlerKind::Http => Err(Error::setting("handler", "this build has no http handler")),
    }
}

/// A setting of another handler most likely means that `-handler` was forgotten.
fn refuse_foreign_settings(settings: &HandlerSettings) -> Result<()> {
    let owned = [
        ("pass-work-as-arg", HandlerKind::Exec, settings.pass_work_as_arg),
        ("pass-work-as-stdin", HandlerKind::Exec, settings.pass_work_as_stdin),
        ("payload-file", HandlerKind::Exec, settings.payload_file.is_some()),
        ("pipeline", HandlerKind::Stream, settings.pipeline > 1),
        ("recycle-after", HandlerKind::Stream, settings.recycle_after.is_some()),
        ("http-url", HandlerKind::Http, settings.http_url.is_some()),
    ];
    match owned.into_iter().find(|(_, owner, is_set)| *is_set && *owner != settings.handler) {
        Some((flag, owner, _)) => {
            Err(Error::setting(flag, format!("goes with -handler {owner:?}").to_lowercase()))
        }
        None => Ok(()),
    }
}
