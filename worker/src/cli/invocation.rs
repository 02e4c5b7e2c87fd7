use std::{ffi::OsString, sync::Arc, time::Duration};

use procx_crds::{
    Endpoint,
    endpoint::Driver,
    flags::{self, Flags},
    settings::{EngineSettings, HandlerSettings},
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{catalog, parse::Layer};
use crate::{
    Error, ErrorKind, Result,
    drivers::{self, Context},
    handlers::Environment,
    queue::Queue,
};

/// What a command was asked to do.
pub struct Invocation {
    /// Each setting's strongest value. A command may add to these before it reads them.
    pub flags: Flags,
    /// The arguments that are not flags.
    pub words: Vec<OsString>,
    /// The environment that `-hostenv` gives to jobs.
    pub host_environment: Environment,
    pub(super) unknown_variables: Vec<String>,
    layer: Layer,
}

impl Invocation {
    pub(super) fn new(
        layer: Layer,
        words: Vec<OsString>,
        host_environment: Environment,
        unknown_variables: Vec<String>,
    ) -> Self {
        let last =
            |(name, values): (&String, &Vec<String>)| Some((name.clone(), values.last()?.clone()));
        let flags = layer.main.iter().filter_map(last).collect();
        Self { flags, words, host_environment, unknown_variables, layer }
    }

    pub fn settings<T: JsonSchema + DeserializeOwned + 'static>(&self) -> Result<T> {
        Ok(flags::read(catalog::group::<T>(), &self.flags)?)
    }

    /// Every value of a flag that may be repeated.
    pub fn repeated(&self, flag: &str) -> &[String] {
        self.layer.main.get(flag).map_or(&[], Vec::as_slice)
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let driver = Driver::chosen(&self.flags)?;
        Ok(driver.read(catalog::driver_fields(driver), &self.flags)?)
    }

    /// The endpoints of a [`Second`](super::Second), each with the settings written inside it.
    pub fn seconds(&self, flag: &str) -> Result<Vec<(Endpoint, &Flags)>> {
        let read = |own| match Endpoint::second(own, &self.flags) {
            Ok(endpoint) => Ok((endpoint, own)),
            Err(error) => Err(Error::from(error).context(format_args!("in -{flag}"))),
        };
        self.written(flag).map(read).collect()
    }

    /// What is written inside a second endpoint that need not name a queue.
    pub fn second_flags(&self, flag: &str) -> Option<&Flags> {
        self.written(flag).last()
    }

    fn written(&self, flag: &str) -> impl Iterator<Item = &Flags> {
        let given = self.layer.seconds.get(flag).into_iter().flat_map(|each| each.values());
        given.filter(|own| !own.is_empty())
    }

    pub fn second(&self, flag: &str) -> Result<Option<Endpoint>> {
        Ok(self.seconds(flag)?.pop().map(|(endpoint, _)| endpoint))
    }

    pub fn worker_id(&self) -> String {
        self.flags.get("worker-id").filter(|id| !id.is_empty()).cloned().unwrap_or_else(|| {
            format!(
                "{}-{}",
                nix::unistd::gethostname().unwrap_or_default().display(),
                std::process::id()
            )
        })
    }

    pub fn context(&self) -> Result<Context> {
        let lease = self.settings::<EngineSettings>()?.lease.0;
        if lease < Duration::from_secs(1) {
            return Err(Error::setting("lease", "must be at least 1s"));
        }
        let timeout = self.settings::<HandlerSettings>()?.timeout.map(|timeout| timeout.0);
        if timeout == Some(Duration::ZERO) {
            return Err(Error::setting(
                "timeout",
                "must be more than zero; leave it out for no limit",
            ));
        }
        Ok(Context { worker_id: self.worker_id(), lease, timeout })
    }

    /// The queue that `-driver` and its flags name.
    pub fn open(&self) -> Result<Arc<dyn Queue>> {
        drivers::open(&self.endpoint()?, &self.context()?)
    }

    /// The queue that a second endpoint names, if it is given.
    pub fn open_second(&self, flag: &str) -> Result<Option<Arc<dyn Queue>>> {
        let Some(endpoint) = self.second(flag)? else { return Ok(None) };
        if endpoint.is_same_queue(&self.endpoint()?) {
            return Err(Error::setting(flag, "names the source itself"));
        }
        let queue = drivers::open(&endpoint, &self.context()?);
        queue.map(Some).map_err(|error| error.context(format_args!("in -{flag}")))
    }

    pub fn expect_no_words(&self) -> Result<()> {
        match self.words.len() {
            0 => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Settings,
                "this command takes only flags; a switch takes a value only after =",
            )),
        }
    }
}
