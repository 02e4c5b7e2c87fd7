//! Settings other than endpoints, in groups that commands and resources put together.

mod commands;
mod engine;
mod feed;
mod handler;
mod process;
mod watch;

pub use commands::{
    AwaitSettings, DeadSettings, FanoutSettings, OutputSettings, SendSettings, TargetSettings,
    UpSettings,
};
pub use engine::{Codec, EngineSettings, LogFormat, LogLevel, LogSettings, WireSettings};
pub use feed::{FeedSettings, FeederSettings};
pub use handler::{HandlerKind, HandlerSettings, StopSignal};
pub use process::{DaemonSettings, RunSettings};
pub use watch::WatchSettings;

/// `T` with every setting at its default.
pub fn defaults<T: serde::de::DeserializeOwned>() -> T {
    serde_json::from_value(serde_json::json!({})).expect("the group has no required setting")
}
