//! Starts a process without waiting for it to load its program.
//!
//! `posix_spawn` holds its thread until then, which is most of a short job's life, and handing the
//! call to another thread adds two context switches. Like that call's child, this one runs in the
//! worker's memory until it executes the program, but the worker goes on meanwhile.

use std::{
    cell::UnsafeCell,
    ffi::{CString, OsStr, c_char, c_int, c_void},
    io,
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    process::ExitStatus,
    ptr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI32, Ordering},
    },
};

use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow, Signal, kill},
    unistd::{Pid, setpgid},
};
use syscalls::{Sysno, syscall};
use tokio::io::{Interest, unix::AsyncFd};

use super::launch::{Launch, Streams};

/// Before it, a signal that dumps the child's core would kill the worker too.
const OLDEST_LINUX: (u32, u32) = (5, 16);
const STACK_BYTES: usize = 32 << 10;

static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
    let Ok(system) = nix::sys::utsname::uname() else { return false };
    let release = system.release().to_string_lossy();
    let mut numbers = release.split('.').map(|number| number.parse().unwrap_or(0));
    numbers.next().zip(numbers.next()) >= Some(OLDEST_LINUX)
});

pub struct QuickChild {
    pub id: Pid,
    exit: AsyncFd<OwnedFd>,
    status: Option<ExitStatus>,
    loan: Loan,
}

/// All of the worker's memory that the child uses.
struct Plan {
    /// The path, the arguments and the variables.
    strings: Vec<CString>,
    /// These two point into `strings`, and end in null.
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    streams: [Option<RawFd>; 3],
    signal_mask: SigSet,
    stack: Box<[MaybeUninit<UnsafeCell<u128>>]>,
    /// Why the program could not be executed.
    errno: AtomicI32,
}

// SAFETY: nothing changes but `errno`, which is atomic, and the stack, which only the child uses.
unsafe impl Send for Plan {}
unsafe impl Sync for Plan {}

/// Leaks the plan if it is dropped while a child may still be using it.
struct Loan {
    plan: Arc<Plan>,
    is_over: bool,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !self.is_over {
            mem::forget(self.plan.clone());
        }
    }
}

impl QuickChild {
    /// The leader of a new process group. `None` where the system cannot start one this way.
    pub fn spawn(launch: &Launch, streams: &Streams) -> io::Result<Option<Self>> {
        if !*IS_SUPPORTED {
            return Ok(None);
        }
        let mut plan = Plan::new(launch, streams)?;
        // The worker's signal handlers must never run in the child.
        plan.signal_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let (plan, mut descriptor) = (Arc::new(plan), -1 as c_int);
        // SAFETY: the stack and the plan outlive the child's use of them, which `Loan` sees to, and
        // `become_program` touches no other memory.
        let id = Errno::result(unsafe {
            libc::clone(
                become_program,
                plan.stack.as_ptr_range().end.cast_mut().cast(),
                libc::CLONE_VM | libc::CLONE_PIDFD | libc::SIGCHLD,
                Arc::as_ptr(&plan).cast_mut().cast(),
                &raw mut descriptor,
            )
        });
        let loan = Loan { plan, is_over: id.is_err() };
        loan.plan.signal_mask.thread_set_mask().expect("the mask was this thread's own");
        let id = match id {
            Ok(id) => Pid::from_raw(id),
            // An emulator or a sandbox does not allow these flags.
            Err(Errno::EINVAL | Errno::ENOSYS | Errno::EPERM) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        // The group must exist before it is signalled. This fails only if the child was faster.
        let _ = setpgid(id, id);
        // SAFETY: `clone` opened the descriptor, and nothing else has it.
        let exit = unsafe {
            AsyncFd::register_with_interest(OwnedFd::from_raw_fd(descriptor), Interest::READABLE)
        };
        let exit = exit.inspect_err(|_| _ = kill(id, Signal::SIGKILL))?;
        Ok(Some(Self { id, exit, status: None, loan }))
    }

    /// An error says why the program could not be executed. May be dropped midway.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = match self.status {
            Some(status) => status,
            None => self.exit.async_io(Interest::READABLE, |_| reap(self.id)).await?,
        };
        (self.status, self.loan.is_over) = (Some(status), true);
        match self.loan.plan.errno.load(Ordering::Acquire) {
            0 => Ok(status),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn reap(child: Pid) -> io::Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: it writes one int.
    match Errno::result(unsafe { libc::waitpid(child.as_raw(), &raw mut status, libc::WNOHANG) })? {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(ExitStatus::from_raw(status)),
    }
}

impl Plan {
    fn new(launch: &Launch, streams: &Streams) -> io::Result<Self> {
        let words = launch.arguments.iter().map(OsStr::new);
        let words = [launch.path.as_os_str()].into_iter().chain(words);
        let variables = launch.environment.iter();
        let strings = words
            .map(|word| word.as_bytes().to_vec())
            .chain(
                variables.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()),
            )
            .map(CString::new)
            .collect::<Result<Vec<_>, _>>()?;
        let pointers = |strings: &[CString]| {
            strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
        };
        let (arguments, variables) = strings[1..].split_at(launch.arguments.len());
        let Streams { stdin, stdout, stderr } = streams;
        Ok(Self {
            arguments: pointers(arguments),
            variables: pointers(variables),
            strings,
            streams: [Some(stdin), stdout.as_ref(), Some(stderr)]
                .map(|end| end.map(OwnedFd::as_raw_fd)),
            signal_mask: SigSet::empty(),
            stack: Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()),
            errno: AtomicI32::new(0),
        })
    }
}

/// The child's life until it executes the program. It shares the spawning thread's `errno` and
/// allocator, so it must not allocate, panic, or make a call through libc that can fail.
extern "C" fn become_program(plan: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a plan that is on loan, whose strings are C strings and whose
    // descriptors were open when the child got its copy of them.
    unsafe {
        let plan = &*plan.cast::<Plan>();
        let prepare = || {
            syscall!(Sysno::setpgid, 0, 0)?;
            for (target, source) in plan.streams.iter().enumerate() {
                if let Some(source) = source {
                    syscall!(Sysno::dup3, *source, target, 0)?;
                }
            }
            Ok(())
        };
        for signal in 1..=libc::SIGSYS {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            // Rust ignores SIGPIPE, which a program would inherit.
            if signal == libc::SIGPIPE
                || ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            {
                action.sa_sigaction = libc::SIG_DFL;
                libc::sigaction(signal, &raw const action, ptr::null_mut());
            }
        }
        let executed = prepare().and_then(|()| {
            libc::sigprocmask(libc::SIG_SETMASK, plan.signal_mask.as_ref(), ptr::null_mut());
            let (path, arguments) = (plan.strings[0].as_ptr(), plan.arguments.as_ptr());
            syscall!(Sysno::execve, path, arguments, plan.variables.as_ptr())
        });
        plan.errno.store(executed.err().map_or(0, syscalls::Errno::into_raw), Ordering::Release);
    }
    127
}
