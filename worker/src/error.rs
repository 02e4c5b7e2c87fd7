use std::fmt;

use procx_crds::flags::FlagError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the worker or its broker, as opposed to a job's. It never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The broker is unreachable or busy. The same call may work later.
    Transient,
    /// Trying again cannot help: wrong credentials, a missing queue, a key of the wrong type.
    Permanent,
    /// A setting is wrong.
    Settings,
    /// The sink will never take one of the messages, for its size or its characters.
    Refused,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// Blames the setting whose flag, without its dash, is `flag`.
    pub fn setting(flag: &str, problem: impl fmt::Display) -> Self {
        FlagError::new(flag, problem.to_string()).into()
    }

    /// Says what was being done, or to what.
    pub fn context(self, action: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{action}: {}", self.message))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Transient
    }
}

impl From<FlagError> for Error {
    fn from(error: FlagError) -> Self {
        Self::new(ErrorKind::Settings, error)
    }
}

/// An error and its causes in one line. Client libraries often keep the reason in a cause.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
