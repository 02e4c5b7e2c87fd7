//! A process for each job.

use std::{
    ffi::OsStr, io, os::unix::ffi::OsStrExt, path::Path, pin::pin, process::ExitStatus, sync::Arc,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use procx_crds::settings::HandlerSettings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Setup, job_variables,
    launch::{Launch, Pipes, SMALL_INPUT, Stdin},
    orphans::RunningJob,
    payload_file::{self, PayloadFile},
    process::{self, Process, StderrTail},
    program::Program,
};
use crate::{
    Error, Result,
    handler::{Handler, LARGEST_RESULT, Outcome, Output, Task},
    job::Failure,
};

pub struct Exec(Arc<Inner>);

struct Inner {
    program: Program,
    runner: Runner,
    on_stdin: bool,
}

impl Exec {
    pub fn new(setup: Setup) -> Result<Self> {
        Self::make(setup.settings.pass_work_as_stdin, setup)
    }

    /// Gives the payload on standard input as well as in the ways that the settings ask for.
    pub fn also_on_stdin(setup: Setup) -> Result<Self> {
        Self::make(true, setup)
    }

    fn make(on_stdin: bool, setup: Setup) -> Result<Self> {
        if let Some(path) = &setup.settings.payload_file {
            payload_file::beside(Path::new(path)).map_err(|error| {
                Error::setting("payload-file", format_args!("cannot write beside {path}: {error}"))
            })?;
        }
        let runner = Runner::new(&setup);
        Ok(Self(Arc::new(Inner {
            program: Program::find(setup.command_line, setup.environment)?,
            runner,
            on_stdin,
        })))
    }
}

impl Handler for Exec {
    fn slots(&self) -> usize {
        self.0.runner.settings.concurrency as usize
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let inner = self.0.clone();
        Box::pin(async move { inner.run(task).await })
    }
}

impl Inner {
    async fn run(&self, task: Task) -> Outcome {
        let settings = &self.runner.settings;
        let mut launch = self.program.launch();
        let by_variable = settings.pass_work_as_arg
            || !(settings.pass_work_as_stdin || settings.payload_file.is_some());
        if by_variable {
            if let Some(problem) = job_variables::misfit(job_variables::PAYLOAD, &task.payload) {
                return Outcome::Fatal(Failure::new(format!(
                    "not run: the payload {problem}; use -pass-work-as-stdin"
                )));
            }
            launch.set(job_variables::PAYLOAD, OsStr::from_bytes(&task.payload));
        }
        if settings.pass_work_as_arg {
            launch.arguments.push(OsStr::from_bytes(&task.payload).into());
        }
        let file = match &settings.payload_file {
            None => None,
            Some(path) => {
                let (path, payload) = (path.clone(), task.payload.clone());
                let (only_slot, keep) = (settings.concurrency == 1, settings.keep_payload_file);
                match off_thread(move || {
                    PayloadFile::write(Path::new(&path), only_slot, keep, &payload)
                })
                .await
                {
                    Ok(file) => Some(file),
                    Err(error) => {
                        return Outcome::Failed(Failure::new(format!(
                            "cannot write -payload-file: {error}"
                        )));
                    }
                }
            }
        };
        if let Some(file) = &file {
            launch.set(job_variables::JOB_FILE, &file.path);
        }
        self.runner.run(launch, &task, self.on_stdin.then(|| task.payload.clone())).await
    }
}

/// Sees a job's process through, from spawn to outcome.
pub struct Runner {
    settings: HandlerSettings,
    wants_results: bool,
}

impl Runner {
    pub fn new(setup: &Setup) -> Self {
        Self { settings: setup.settings.clone(), wants_results: setup.wants_results }
    }

    pub async fn run(&self, mut launch: Launch, task: &Task, input: Option<Bytes>) -> Outcome {
        job_variables::describe(&task.job, &mut launch);
        launch.pipes_stdout = self.wants_results;
        launch.stdin = match &input {
            None => Stdin::Empty,
            Some(input) if input.len() <= SMALL_INPUT => Stdin::Small(input.clone()),
            Some(_) => Stdin::Pipe,
        };
        // An image may have nowhere to write, and most jobs need no second result.
        let result_file = self
            .wants_results
            .then(|| tempfile::NamedTempFile::with_prefix("procx-result.").ok())
            .flatten();
        if let Some(file) = &result_file {
            launch.set(job_variables::RESULT_FILE, file.path());
        }
        let _running = RunningJob::new(&task.job.id);
        let program = launch.path.clone();
        let mut outcome = match Process::spawn_aside(launch).await {
            Ok(spawned) => self.supervise(&program, spawned, task, input).await,
            Err(error) => return spawn_failure(&program, &error),
        };
        if let (Outcome::Done(output), Some(file)) = (&mut outcome, result_file) {
            match std::fs::metadata(&file).map_or(0, |metadata| metadata.len()) {
                0 => {}
                size if size > LARGEST_RESULT as u64 => return oversized_result(),
                _ => match std::fs::read(&file) {
                    Ok(stored) => output.stored = Some(stored.into()),
                    Err(error) => {
                        return Outcome::Failed(Failure::new(format!(
                            "cannot read the result file: {error}"
                        )));
                    }
                },
            }
        }
        outcome
    }

    async fn supervise(
        &self,
        program: &Path,
        (mut process, Pipes { stdin, mut stdout, mut stderr }): (Process, Pipes),
        task: &Task,
        input: Option<Bytes>,
    ) -> Outcome {
        let (mut tail, mut result) = (StderrTail::default(), Vec::new());
        let ending = {
            let feed = async {
                if let (Some(mut stdin), Some(input)) = (stdin, input) {
                    // A program need not read its input.
                    let _ = stdin.write_all(&input).await;
                }
            };
            let overflow = async {
                while let Some(stdout) = &mut stdout
                    && let Ok(1..) = stdout.read_buf(&mut result).await
                {
                    if result.len() > LARGEST_RESULT {
                        return;
                    }
                }
                std::future::pending().await
            };
            let pipes = async {
                tokio::join!(feed, tail.relay(&mut stderr));
                std::future::pending().await
            };
            tokio::select! {
                biased;
                ending = self.wait(program, &mut process, task, overflow) => ending,
                never = pipes => never,
            }
        };
        drop(process);
        tail.finish(&stderr).await;
        if let Some(stdout) = &stdout {
            process::read_rest(stdout, &mut result);
        }
        tail.explain(match ending {
            Ok(_) if result.len() > LARGEST_RESULT => oversized_result(),
            Ok(status) if status.success() => {
                Outcome::Done(Output { result: result.into(), stored: None })
            }
            Ok(status) => {
                judge_exit(&self.settings, Some(status), Failure::new(process::describe(status)))
            }
            Err(outcome) => outcome,
        })
    }

    /// The exit status, or the outcome of a job that was stopped.
    async fn wait(
        &self,
        program: &Path,
        process: &mut Process,
        task: &Task,
        overflow: impl Future<Output = ()>,
    ) -> Result<ExitStatus, Outcome> {
        let (mut interruption, mut overflow) =
            (pin!(task.interruption(self.settings.timeout)), pin!(overflow));
        let mut stop_signal = self.settings.stop_signal;
        let outcome = loop {
            tokio::select! {
                biased;
                status = process.wait() => return match status {
                    // It gave up because it was asked to, which is no fault of the job's.
                    Ok(status) if !status.success() && stop_signal != self.settings.stop_signal => Err(Outcome::Untouched),
                    Ok(status) => Ok(status),
                    Err(error) => Err(spawn_failure(program, &error)),
                },
                outcome = &mut interruption => break outcome,
                () = &mut overflow => break oversized_result(),
                () = task.stopping.cancelled(), if stop_signal.is_some() => {
                    stop_signal.take().into_iter().for_each(|signal| process.send_stop_signal(signal));
                }
            }
        };
        process.terminate().await;
        Err(outcome)
    }
}

/// Applies the lists of exit codes to a failure.
pub fn judge_exit(
    settings: &HandlerSettings,
    status: Option<ExitStatus>,
    failure: Failure,
) -> Outcome {
    let code = status.and_then(|status| status.code());
    let listed = |codes: &[u8]| codes.iter().any(|listed| code == Some((*listed).into()));
    if listed(&settings.fatal_exit_codes) {
        Outcome::Fatal(failure)
    } else if listed(&settings.defer_exit_codes) {
        Outcome::Deferred(None)
    } else {
        Outcome::Failed(failure)
    }
}

pub fn oversized_result() -> Outcome {
    Outcome::Fatal(Failure::new(format!(
        "the result is over the limit of {} MiB",
        LARGEST_RESULT >> 20
    )))
}

fn spawn_failure(program: &Path, error: &io::Error) -> Outcome {
    let problem = format!("cannot run the program {}: {error}", program.display());
    match error.raw_os_error() {
        Some(libc::E2BIG) => {
            Outcome::Fatal(Failure::new(format!("{problem}; use -pass-work-as-stdin")))
        }
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::ETXTBSY) => {
            tracing::warn!("{problem}; the job is put off");
            Outcome::Deferred(None)
        }
        Some(_) => Outcome::Broken(Error::permanent(problem)),
        // A NUL in something that the job supplied.
        None => Outcome::Fatal(Failure::new(problem)),
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
