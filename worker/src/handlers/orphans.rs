//! Processes that jobs leave behind outside their process groups.
//!
//! Linux hands orphans to the main thread of a subreaper or of PID 1. The worker spawns nothing
//! from that thread, so waiting for its children alone can never take a job's exit status.

use std::sync::Mutex;

static RUNNING: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// While it lives, orphans that carry this job's id are spared.
pub struct RunningJob(String);

impl RunningJob {
    pub fn new(id: &str) -> Self {
        RUNNING.lock().unwrap().push(id.to_owned());
        Self(id.to_owned())
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        let mut running = RUNNING.lock().unwrap();
        if let Some(index) = running.iter().position(|id| *id == self.0) {
            running.swap_remove(index);
        }
    }
}

#[cfg(target_os = "linux")]
pub use linux::reap_during;

/// Other systems hand orphans to their own init.
#[cfg(not(target_os = "linux"))]
pub fn reap_during<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    work()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{fs, sync::mpsc, thread, time::Duration};

    use nix::{
        sys::{
            signal::{Signal, kill},
            wait::{WaitPidFlag, WaitStatus, waitpid},
        },
        unistd::Pid,
    };

    use super::RUNNING;
    use crate::handlers::job_variables::JOB_ID;

    const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    /// Runs `work` on a thread of its own while this one, which must be the main thread, reaps.
    pub fn reap_during<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        // A sandbox may refuse, and then its own init gets the orphans.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let (working, finished) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let work = move || {
                let _working = working;
                work()
            };
            let worker = thread::Builder::new()
                .stack_size(16 << 20)
                .spawn_scoped(scope, work)
                .expect("a thread starts");
            while finished.recv_timeout(SWEEP_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                sweep();
            }
            // Killing an orphan makes orphans of its children.
            for _ in (0..50).take_while(|_| sweep()) {
                thread::sleep(Duration::from_millis(5));
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Reaps the dead, and kills the living whose job is over. Says whether it killed any.
    fn sweep() -> bool {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WNOTHREAD)) {
                Ok(WaitStatus::StillAlive) => break,
                Ok(_) => {}
                Err(_) => return false,
            }
        }
        let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        let children = children.split_whitespace().filter_map(|pid| pid.parse().ok());
        let left_behind = children.filter(|pid| outlived_job(*pid));
        left_behind.filter(|pid| kill(Pid::from_raw(*pid), Signal::SIGKILL).is_ok()).count() > 0
    }

    /// A child without a job's id may be one that the user started before `exec procx`.
    fn outlived_job(pid: i32) -> bool {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let environment = String::from_utf8_lossy(&environment);
        let id =
            environment.split('\0').find_map(|entry| entry.strip_prefix(JOB_ID)?.strip_prefix('='));
        let inherited = std::env::var(JOB_ID).ok();
        id.is_some_and(|id| {
            inherited.as_deref() != Some(id) && !RUNNING.lock().unwrap().iter().any(|job| job == id)
        })
    }
}
