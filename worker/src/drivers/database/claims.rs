//! Who holds which key, and until when.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use crate::{Result, queue::Claim};

/// How long a key is put off when its job is given up on.
pub const PARKED: Duration = Duration::from_secs(100 * 365 * 86_400);
/// How long the attempts of a key that nobody asks for again are kept.
pub const REMEMBERED: Duration = Duration::from_secs(7 * 86_400);
/// The longest name, in bytes, that is stored as it is.
pub const LONGEST_NAME: usize = 255;

/// One worker's claim on one key.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub name: String,
    /// Tells this claim from every other, on any key.
    pub token: String,
}

impl Ticket {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), token: format!("{:032x}", fastrand::u128(..)) }
    }
}

/// A key that cannot be taken now.
#[derive(Clone, Debug)]
pub struct Hold {
    pub name: String,
    pub attempts: u32,
    /// The worker that runs it, and since how many seconds.
    pub runner: Option<(String, u64)>,
    pub remaining: Duration,
}

impl Hold {
    pub fn is_parked(&self) -> bool {
        self.remaining > PARKED / 2
    }

    pub fn into_claim(self) -> Option<Claim> {
        let (worker, seconds) = self.runner?;
        Some(Claim { id: self.name, attempt: self.attempts, worker, seconds })
    }
}

/// How a claim ends.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Forget,
    /// Nobody may take the key for `delay`. With `refund`, this attempt does not count.
    Rest {
        delay: Duration,
        refund: bool,
    },
}

impl Ending {
    /// The claims to forget, and those that rest, each with its delay and the attempts to refund.
    pub fn sort<'a>(
        endings: &[(&'a Ticket, Self)],
    ) -> (Vec<&'a Ticket>, Vec<(&'a Ticket, Duration, u8)>) {
        let (mut forgotten, mut resting) = (Vec::new(), Vec::new());
        for &(ticket, ending) in endings {
            match ending {
                Self::Forget => forgotten.push(ticket),
                Self::Rest { delay, refund } => resting.push((ticket, delay, refund.into())),
            }
        }
        (forgotten, resting)
    }
}

/// The claims of one scope.
#[async_trait]
pub trait Claims: Send + Sync {
    /// Changes nothing, and so serves a watcher too.
    async fn holds(&self) -> Result<Vec<Hold>>;

    /// Claims those of the keys that are free, for one lease. Returns each attempt by its token.
    async fn take(&self, tickets: &[Ticket]) -> Result<HashMap<String, u32>>;

    /// Extends those of the claims that nobody else has taken, and returns their tokens.
    async fn renew(&self, tickets: &[&Ticket]) -> Result<HashSet<String>>;

    /// Ends those of the claims that nobody else has taken.
    async fn end(&self, endings: &[(&Ticket, Ending)]) -> Result<()>;

    /// Drops what has been free for longer than [`REMEMBERED`].
    async fn sweep(&self) -> Result<()>;
}

/// `text` if it fits a column of names, and otherwise its hash.
pub fn storable_name(text: &str) -> String {
    if text.is_empty() || text.len() > LONGEST_NAME || text.contains('\0') {
        format!("sha256:{}", hex::encode(Sha256::digest(text)))
    } else {
        text.into()
    }
}

/// The scope that the user named, or else a hash of `parts` in which spacing does not count.
pub fn scope<'a>(named: Option<&str>, parts: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = parts.into_iter().flat_map(str::split_whitespace).collect();
    named.map_or_else(|| hex::encode(&Sha256::digest(words.join(" "))[..8]), storable_name)
}

/// Claims that only this worker knows of. They need no lease, since they end with it.
#[derive(Default)]
pub struct MemoryClaims(Mutex<HashMap<String, Entry>>);

struct Entry {
    attempts: u32,
    running: bool,
    due: Instant,
}

#[async_trait]
impl Claims for MemoryClaims {
    async fn holds(&self) -> Result<Vec<Hold>> {
        let (entries, now) = (self.0.lock().unwrap(), Instant::now());
        let held = entries.iter().filter(|(_, entry)| entry.running || entry.due > now);
        let hold = |(name, entry): (&String, &Entry)| Hold {
            name: name.clone(),
            attempts: entry.attempts,
            runner: entry.running.then(Default::default),
            remaining: entry.due.saturating_duration_since(now),
        };
        Ok(held.map(hold).collect())
    }

    async fn take(&self, tickets: &[Ticket]) -> Result<HashMap<String, u32>> {
        let (mut entries, now) = (self.0.lock().unwrap(), Instant::now());
        let take = |ticket: &Ticket| {
            let unseen = Entry { attempts: 0, running: false, due: now };
            let entry = entries.entry(ticket.name.clone()).or_insert(unseen);
            (!entry.running && entry.due <= now).then(|| {
                entry.running = true;
                entry.attempts += 1;
                (ticket.token.clone(), entry.attempts)
            })
        };
        Ok(tickets.iter().filter_map(take).collect())
    }

    async fn renew(&self, tickets: &[&Ticket]) -> Result<HashSet<String>> {
        Ok(tickets.iter().map(|ticket| ticket.token.clone()).collect())
    }

    async fn end(&self, endings: &[(&Ticket, Ending)]) -> Result<()> {
        let mut entries = self.0.lock().unwrap();
        for (ticket, ending) in endings {
            if let (Some(entry), Ending::Rest { delay, refund }) =
                (entries.remove(&ticket.name), ending)
            {
                let attempts = entry.attempts.saturating_sub(u32::from(*refund));
                let resting = Entry { attempts, running: false, due: Instant::now() + *delay };
                entries.insert(ticket.name.clone(), resting);
            }
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<()> {
        self.0.lock().unwrap().retain(|_, entry| entry.running || entry.due.elapsed() < REMEMBERED);
        Ok(())
    }
}

/// Says when a chore that recurs is due. It is due at first.
pub struct Chore {
    period: Duration,
    next: Mutex<Instant>,
}

impl Chore {
    pub fn every(period: Duration) -> Self {
        Self { period, next: Mutex::new(Instant::now()) }
    }

    /// True at most once a period.
    pub fn is_due(&self) -> bool {
        let (mut next, now) = (self.next.lock().unwrap(), Instant::now());
        let due = *next <= now;
        if due {
            *next = now + self.period;
        }
        due
    }
}
