//! Why a resource is as it is.

/// One name serves as a condition's reason, an Event's reason and a metric's label. The order is
/// that of blame: where there are several, the first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    InvalidSpec,
    BadCrontab,
    NameTaken,
    ApplyFailed,
    PodsRefused,
    SecretMissing,
    ConfigMissing,
    ImageNotPulled,
    ProgramNotFound,
    BadSettings,
    OutOfMemory,
    Crashing,
    Unschedulable,
    PodsStuck,
    BrokerUnreachable,
    ApplicationDown,
    SendFailed,
    KedaNotInstalled,
    WatcherDown,
    WatcherUnreachable,
    CountFailed,
    KedaFailed,
    Progressing,
    Draining,
    Suspended,
    ScaledToZero,
    AtMaxReplicas,
    Scaling,
    Scheduled,
    Running,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether someone has to act.
    pub fn is_fault(self) -> bool {
        self < Self::Progressing
    }

    /// Whether a condition with this reason is true.
    pub fn holds(self) -> bool {
        self > Self::Draining
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{message}")]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
}

impl Finding {
    /// An Event's note holds 1 KiB.
    const LONGEST: usize = 1000;

    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::LONGEST));
        Self { reason, message }
    }
}
