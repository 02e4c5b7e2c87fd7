//! Processes that jobs leave behind outside their process groups.
//!
//! Linux hands orphans to the main thread of a subreaper or of PID 1. The engine starts processes
//! from that thread too, so the sweep runs there, and never finds one that is not yet [`Awaited`].

use std::sync::Mutex;

use nix::unistd::Pid;

static RUNNING: Mutex<Vec<String>> = Mutex::new(Vec::new());
static AWAITED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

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
        remove(&RUNNING, &self.0);
    }
}

/// While it lives, this child is no orphan, and its exit status is left to its owner.
pub struct Awaited(Pid);

impl Awaited {
    pub fn new(child: Pid) -> Self {
        AWAITED.lock().unwrap().push(child);
        Self(child)
    }

    pub fn id(&self) -> Pid {
        self.0
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        remove(&AWAITED, &self.0);
    }
}

fn remove<T: PartialEq>(list: &Mutex<Vec<T>>, item: &T) {
    let mut list = list.lock().unwrap();
    if let Some(index) = list.iter().position(|other| other == item) {
        list.swap_remove(index);
    }
}

#[cfg(target_os = "linux")]
pub use linux::reap_during;

/// Other systems hand orphans to their own init.
#[cfg(not(target_os = "linux"))]
pub async fn reap_during<T>(work: impl Future<Output = T>) -> T {
    work.await
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{fs, mem, time::Duration};

    use nix::{
        sys::{
            signal::{SigHandler, Signal, kill, signal},
            wait::{WaitPidFlag, waitpid},
        },
        unistd::{Pid, getpgid, getpgrp},
    };
    use tokio::{task::spawn_blocking, time::sleep};

    use super::{AWAITED, RUNNING};
    use crate::handlers::job_variables::JOB_ID;

    const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

    /// Must run on the main thread, in a runtime that has no other for its tasks.
    pub async fn reap_during<T>(work: impl Future<Output = T>) -> T {
        // A sandbox may refuse, and then its own init gets the orphans.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        // A parent may have left SIGCHLD ignored, which discards every exit status.
        // SAFETY: no handler is installed.
        let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
        let sweeping = tokio::spawn(async {
            let mut sweeper = Sweeper::default();
            loop {
                sleep(SWEEP_INTERVAL).await;
                sweeper.sweep().await;
            }
        });
        let result = work.await;
        sweeping.abort();
        // Killing an orphan makes orphans of its children.
        let mut sweeper = Sweeper::default();
        for _ in 0..50 {
            if !sweeper.sweep().await {
                break;
            }
            sleep(Duration::from_millis(5)).await;
        }
        result
    }

    #[derive(Default)]
    struct Sweeper {
        /// A dead child in the worker's own group may be a library's, such as a credential helper.
        /// Its owner gets until the next sweep.
        unclaimed: Option<Pid>,
    }

    impl Sweeper {
        /// Reaps the dead, and kills the living whose job is over. Says whether it killed any.
        async fn sweep(&mut self) -> bool {
            loop {
                match first_dead_child() {
                    Ok(Some(child)) if self.is_orphan(child) => {
                        let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
                    }
                    Ok(_) => break,
                    Err(_) => return false,
                }
            }
            let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
            let children = children.split_whitespace().filter_map(|pid| pid.parse().ok());
            let mut orphans: Vec<_> = children.map(Pid::from_raw).collect();
            orphans.retain(|child| !is_awaited(*child));
            // Reading a process's variables may block for as long as that process is stuck.
            !orphans.is_empty()
                && spawn_blocking(|| kill_left_behind(orphans)).await.unwrap_or(false)
        }

        fn is_orphan(&mut self, child: Pid) -> bool {
            !is_awaited(child)
                && (getpgid(Some(child)) != Ok(getpgrp())
                    || self.unclaimed.replace(child) == Some(child))
        }
    }

    fn is_awaited(child: Pid) -> bool {
        AWAITED.lock().unwrap().contains(&child)
    }

    /// Leaves it unreaped. Fails if this thread has no children.
    fn first_dead_child() -> nix::Result<Option<Pid>> {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
        // SAFETY: the call fills in `info`, or leaves it zeroed. nix's own fails on a child that a
        // real-time signal killed.
        let child = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            nix::errno::Errno::result(libc::waitid(libc::P_ALL, 0, &raw mut info, flags))?;
            info.si_pid()
        };
        Ok((child != 0).then(|| Pid::from_raw(child)))
    }

    fn kill_left_behind(orphans: Vec<Pid>) -> bool {
        let left_behind = orphans.into_iter().filter(|orphan| outlived_job(*orphan));
        left_behind.filter(|orphan| kill(*orphan, Signal::SIGKILL).is_ok()).count() > 0
    }

    /// A child without a job's id may be one that the user started before `exec procx`.
    fn outlived_job(pid: Pid) -> bool {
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
