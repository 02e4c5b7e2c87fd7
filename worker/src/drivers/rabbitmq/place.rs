//! Where a message can be published: a queue, its helper queues, or an exchange.

use std::{fmt, time::Duration};

use lapin::types::{AMQPValue, FieldTable};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Queue(String),
    Dead(String),
    /// Holds messages for up to 2^`rung` seconds, then returns them to `queue`. Messages expire
    /// only at the head of a queue, so delays that share one are within a factor of two.
    Delay {
        queue: String,
        rung: u32,
    },
    Exchange {
        name: String,
        routing_key: String,
    },
}

impl Place {
    /// Where a message for `queue` goes if it is to arrive after `delay`.
    pub fn after(queue: &str, delay: Duration) -> Self {
        if delay.is_zero() {
            return Self::Queue(queue.into());
        }
        let seconds = delay.as_nanos().div_ceil(1_000_000_000);
        Self::Delay { queue: queue.into(), rung: seconds.next_power_of_two().ilog2() }
    }

    pub fn exchange(&self) -> &str {
        match self {
            Self::Exchange { name, .. } => name,
            _ => "",
        }
    }

    /// For a queue, this is its name.
    pub fn routing_key(&self) -> String {
        match self {
            Self::Queue(name) | Self::Exchange { routing_key: name, .. } => name.clone(),
            Self::Dead(queue) => format!("{queue}.procx.dead"),
            Self::Delay { queue, rung } => format!("{queue}.procx.delay.{}s", 1u64 << rung),
        }
    }

    /// The arguments with which the queue is declared.
    pub fn arguments(&self) -> FieldTable {
        let pairs: &[(&str, &str)] = match self {
            // Reading dead letters delivers them, which a quorum queue allows only so often.
            Self::Dead(_) => &[("x-queue-type", "classic")],
            // Only a quorum queue keeps an expired message until its next queue has confirmed it.
            Self::Delay { queue, .. } => &[
                ("x-queue-type", "quorum"),
                ("x-dead-letter-exchange", ""),
                ("x-dead-letter-routing-key", queue),
                ("x-dead-letter-strategy", "at-least-once"),
                ("x-overflow", "reject-publish"),
            ],
            Self::Queue(_) => return consumer_timeout(),
            Self::Exchange { .. } => &[],
        };
        let mut arguments = FieldTable::default();
        for (name, value) in pairs {
            arguments.insert((*name).into(), AMQPValue::LongString((*value).into()));
        }
        arguments
    }
}

/// Asks for a consumer timeout of 24 days, which every Erlang timer can hold: heartbeats already
/// tell the broker whether a worker lives. Up to 4.2 it is read from a queue's arguments only, and
/// from 4.3 from a consumer's too.
pub fn consumer_timeout() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-consumer-timeout".into(), AMQPValue::LongLongInt(i32::MAX.into()));
    arguments
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange { name, .. } => write!(f, "exchange {name}"),
            _ => write!(f, "queue {}", self.routing_key()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_goes_to_the_shortest_queue_that_covers_it() {
        for (millis, name) in [
            (0, "q"),
            (1, "q.procx.delay.1s"),
            (1000, "q.procx.delay.1s"),
            (1001, "q.procx.delay.2s"),
            (600_000, "q.procx.delay.1024s"),
        ] {
            assert_eq!(Place::after("q", Duration::from_millis(millis)).routing_key(), name);
        }
    }
}
