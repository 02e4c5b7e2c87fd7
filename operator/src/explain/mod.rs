//! From what was observed, a resource's status and the reason for a stall. Nothing here does I/O.

mod cron_feed;
mod pods;
mod pool;

pub use self::{cron_feed::cron_feed, pods::trouble, pool::pool};
