//! A job's hold on a delivery, which can pass to a new connection.

use std::sync::{Arc, Mutex, Weak};

use super::{
    letter::Letter,
    session::{Arrival, Session},
};

/// By default a quorum queue drops a message that it has taken back more than 20 times. Before
/// that, the job is stopped and goes round as a fresh copy.
const MOST_RETURNS: u32 = 15;

pub struct Claim {
    pub letter: Letter,
    /// `None` once the job is settled or known to be lost.
    hold: Mutex<Option<Hold>>,
}

struct Hold {
    session: Weak<Session>,
    tag: u64,
    /// Its copy is with the broker, and only the acknowledgement is left.
    copied: bool,
}

impl Claim {
    pub fn new(session: &Arc<Session>, arrival: Arrival) -> Arc<Self> {
        let Arrival { letter, tag, .. } = arrival;
        let hold = Hold { session: Arc::downgrade(session), tag, copied: false };
        Arc::new(Self { letter, hold: Mutex::new(Some(hold)) })
    }

    /// The open session that holds the delivery, and its tag there.
    pub fn delivery(&self) -> Option<(Arc<Session>, u64)> {
        let hold = self.hold.lock().unwrap();
        let hold = hold.as_ref()?;
        Some((hold.session.upgrade().filter(|session| session.is_open())?, hold.tag))
    }

    /// Its connection is gone, so the broker is delivering it again, perhaps to this worker.
    pub fn is_orphan(&self) -> bool {
        let held = self.hold.lock().unwrap().is_some();
        held && self.delivery().is_none()
    }

    /// Takes over a redelivery of the same message. Equal messages are the same work, so it does
    /// not matter which of them it is.
    pub fn adopt(&self, session: &Arc<Session>, arrival: &Arrival) -> bool {
        if !self.is_orphan() || self.letter != arrival.letter {
            return false;
        } else if arrival.returns > MOST_RETURNS {
            self.end();
            return false;
        }
        let mut hold = self.hold.lock().unwrap();
        let Some(hold) = hold.as_mut() else { return false };
        hold.session = Arc::downgrade(session);
        hold.tag = arrival.tag;
        true
    }

    pub fn needs_copy(&self) -> bool {
        self.hold.lock().unwrap().as_ref().is_some_and(|hold| !hold.copied)
    }

    pub fn mark_copied(&self) {
        if let Some(hold) = self.hold.lock().unwrap().as_mut() {
            hold.copied = true;
        }
    }

    pub fn end(&self) {
        self.hold.lock().unwrap().take();
    }
}
