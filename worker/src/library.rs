//! The engine, for a Rust program's own functions.

use std::{collections::BTreeMap, ffi::OsString, sync::Arc};

use bytes::Bytes;
use procx_crds::topology::undeclared;

use crate::{
    Error, ErrorKind, Result,
    cli::Invocation,
    commands::{send, up, work},
    engine::Totals,
    handler::Output,
    handlers::{
        Setup,
        function::{self, Function, JobError, Work},
    },
    job::Message,
    shutdown::Shutdown,
};

/// Async functions by name, and the means to run jobs on them.
///
/// Settings are the flags of the `procx` command, with its `PROCX_*` variables and `-config` file.
#[derive(Clone, Default)]
pub struct Workers {
    functions: BTreeMap<String, Function>,
    shutdown: Option<Shutdown>,
}

impl Workers {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function. It may return `()`, or a result as `String`, `Vec<u8>`, `Bytes` or
    /// [`Output`]. A job that must stop, for its timeout or a lost claim, is dropped at an `await`.
    pub fn register<F, T>(
        mut self,
        name: &str,
        function: impl Fn(Work) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, JobError>> + Send + 'static,
        T: Into<Output>,
    {
        self.functions.insert(name.into(), function::boxed(function));
        self
    }

    /// Stops by these tokens, and leaves SIGTERM and Ctrl-C to the program.
    pub fn stopped_by(mut self, shutdown: Shutdown) -> Self {
        self.shutdown = Some(shutdown);
        self
    }

    /// Like `procx FLAGS PROGRAM`, with the function `name` for the program.
    pub async fn work(
        &self,
        name: &str,
        flags: impl IntoIterator<Item: Into<OsString>>,
    ) -> Result<Totals> {
        let function = self.functions.get(name).ok_or_else(|| {
            Error::new(
                ErrorKind::Settings,
                undeclared("the registered workers", name, self.functions.keys()),
            )
        })?;
        let invocation = Invocation::of(&work::COMMAND, flags)?;
        invocation.expect_no_words()?;
        let handler = |setup: Setup| Ok(function::handler(function.clone(), &setup.settings));
        work::engine(&invocation, handler, self.shutdown.clone()).await?.run().await
    }

    /// Like `procx up FLAGS FILE`, where jobs may name these functions as their workers.
    pub async fn up(&self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Result<()> {
        let invocation = Invocation::of(&up::COMMAND, arguments)?;
        crate::up::run(&invocation, &self.functions, self.shutdown.clone()).await
    }
}

/// Enqueues jobs. It connects when first used, and its clones share the connection.
#[derive(Clone)]
pub struct Client(Arc<send::Sender>);

impl Client {
    /// Takes the flags of `procx send`.
    pub fn new(flags: impl IntoIterator<Item: Into<OsString>>) -> Result<Self> {
        let invocation = Invocation::of(&send::COMMAND, flags)?;
        invocation.expect_no_words()?;
        Ok(Self(Arc::new(send::Sender::new(&invocation, true)?)))
    }

    /// Returns once the broker has confirmed the job.
    pub async fn send(&self, payload: impl Into<Bytes>) -> Result<()> {
        self.0.send([payload.into()]).await.map(drop)
    }

    /// Sends jobs in order and in batches, each with its own attributes, id and delay.
    pub async fn send_all(&self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        self.0.send_messages(messages).await.map(drop)
    }

    /// Sends a job and returns its result, like `procx send -await`.
    pub async fn call(&self, payload: impl Into<Bytes>) -> Result<Bytes> {
        self.0.call(payload.into()).await
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use std::{sync::Mutex, time::Duration};

    use super::*;

    #[tokio::test]
    async fn a_function_gets_retries_timeouts_and_dead_letters() {
        static RUNS: Mutex<Vec<(String, u32)>> = Mutex::new(Vec::new());
        async fn moody(work: Work) -> Result<(), JobError> {
            let mood = str::from_utf8(work.payload())?;
            let first = !RUNS.lock().unwrap().iter().any(|(seen, _)| seen == mood);
            RUNS.lock().unwrap().push((mood.into(), work.attempt()));
            match mood {
                "fails" if first => Err("not yet".into()),
                "panics" if first => panic!("as the test asks"),
                "hangs" if first => std::future::pending().await,
                "defers" if first => Err(JobError::later(Duration::ZERO)),
                "hopeless" => Err(JobError::fatal("never")),
                _ => Ok(()),
            }
        }
        let folder = tempfile::tempdir().unwrap();
        let path = format!("-sqlite-path={}/jobs.db", folder.path().display());
        let queue = ["-driver=sqlite", "-sqlite-queue=moods", &path];
        let moods = ["defers", "fails", "hangs", "hopeless", "panics"];
        Client::new(queue).unwrap().send_all(moods.map(Message::new)).await.unwrap();

        let workers = Workers::new().register("moody", moody).stopped_by(Shutdown::default());
        let flags = queue.into_iter().chain(["-drain", "-keep-going", "-timeout=1s"]);
        let totals = workers.work("moody", flags).await.unwrap();

        assert_eq!(totals, Totals { succeeded: 4, retried: 3, dead: 1 });
        let runs = RUNS.lock().unwrap().clone();
        let attempts = moods.map(|mood| {
            runs.iter().filter(|(seen, _)| seen == mood).map(|run| run.1).collect::<Vec<_>>()
        });
        assert_eq!(attempts, [vec![1, 1], vec![1, 2], vec![1, 2], vec![1], vec![1, 2]]);
        let misspelt = workers.work("mody", queue).await.unwrap_err();
        assert!(misspelt.to_string().ends_with("did you mean moody?"), "{misspelt}");
    }
}
