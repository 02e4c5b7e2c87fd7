//! Feeders on a clock that the test moves.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use procx_crds::{
    crontab::{Crontab, FeedStatus, Identity, MessageFormat, time_zone},
    settings::{Codec, FeedSettings, defaults},
};

use super::{
    feeder::{Feeder, Start},
    outlet::Outlet,
    table::Table,
};
use crate::{Error, Result, job::Message, queue::Sink};

/// Keeps everything that it is sent.
#[derive(Default)]
struct Recorder {
    batches: Mutex<Vec<Vec<Message>>>,
    /// How many more batches it takes before it goes down.
    stamina: Mutex<Option<usize>>,
}

#[async_trait]
impl Sink for Recorder {
    async fn send(&self, messages: &[Message]) -> Result<()> {
        if let Some(stamina) = &mut *self.stamina.lock().unwrap() {
            *stamina = stamina.checked_sub(1).ok_or(Error::transient("down"))?;
        }
        if messages.iter().any(|message| message.payload.starts_with(br#"{"command":"refused"#)) {
            return Err(Error::refused("too large"));
        }
        self.batches.lock().unwrap().push(messages.to_vec());
        Ok(())
    }
}

#[derive(Default)]
struct Scene {
    sink: Arc<Recorder>,
    status: Arc<Mutex<FeedStatus>>,
}

impl Scene {
    fn feeder(&self, table: Arc<Table>, now: &str, sent_through: Option<&str>) -> Feeder {
        let catch_up = defaults::<FeedSettings>().catch_up.0.try_into().unwrap();
        let start = Start { catch_up, not_before: None, sent_through: sent_through.map(at) };
        let outlet =
            Outlet { sink: self.sink.clone(), codec: Codec::Raw, status: self.status.clone() };
        Feeder::new(table, outlet, &start, at(now))
    }

    /// A feeder that has sent everything up to `now`.
    fn running(&self, crontab: &str, now: &str) -> Feeder {
        self.feeder(table(crontab, None), now, Some(now))
    }

    fn messages(&self) -> Vec<Message> {
        self.sink.batches.lock().unwrap().concat()
    }

    fn sent(&self) -> String {
        describe(self.messages())
    }

    fn deduplicated(&self) -> String {
        let (mut messages, mut seen) = (self.messages(), HashSet::new());
        messages.retain(|message| seen.insert(message.deduplication_id.clone()));
        describe(messages)
    }

    fn go_down_after(&self, batches: Option<usize>) {
        *self.sink.stamina.lock().unwrap() = batches;
    }
}

fn describe(messages: Vec<Message>) -> String {
    let describe = |message: &Message| {
        let body: serde_json::Value = serde_json::from_slice(&message.payload).unwrap();
        let time = Timestamp::from_second(body["invoked_at"].as_i64().unwrap()).unwrap();
        format!("{}@{}", body["command"].as_str().unwrap(), time.strftime("%H:%M"))
    };
    messages.iter().map(describe).collect::<Vec<_>>().join(" ")
}

/// A time in UTC, on a fixed day unless it names one.
fn at(time: &str) -> Timestamp {
    let day = if time.contains('T') { "" } else { "2030-05-01T" };
    format!("{day}{time}Z").parse().unwrap()
}

fn table(text: &str, modified: Option<&str>) -> Arc<Table> {
    let crontab = Crontab::parse(text, &time_zone("UTC").unwrap()).unwrap();
    let format = MessageFormat { identity: Identity::Numbered, template: None };
    Arc::new(Table { crontab, format, modified: modified.map(at) })
}

async fn run(feeder: &mut Feeder, from: &str, until: &str) {
    let step = |time: &Timestamp| Some(*time + SignedDuration::from_secs(20));
    for now in std::iter::successors(Some(at(from)), step).take_while(|now| *now <= at(until)) {
        feeder.send_due(now).await.unwrap();
    }
}

#[tokio::test]
async fn after_three_hours_down_it_sends_recent_ticks_and_reports_the_rest() {
    const CRONTAB: &str = "* * * * * often\n0 10 * * * daily";
    let (frozen, restarted) = (Scene::default(), Scene::default());
    let feeders = [
        (frozen.running(CRONTAB, "09:00:30"), frozen),
        (restarted.feeder(table(CRONTAB, None), "12:00:30", Some("09:00:30")), restarted),
    ];
    for (mut feeder, scene) in feeders {
        run(&mut feeder, "12:00:30", "12:01:30").await;
        assert_eq!(
            scene.sent(),
            "daily@10:00 often@11:57 often@11:58 often@11:59 often@12:00 often@12:01"
        );
        assert_eq!(scene.status.lock().unwrap().skipped, 176);
    }
}

#[tokio::test]
async fn two_feeders_give_one_message_when_clocks_go_back() {
    const CRONTAB: &str = "CRON_TZ=Europe/Berlin\n30 2 * * * job";
    let scene = Scene::default();
    // The last starts during the repeated hour, just after its second 02:30.
    for start in ["2026-10-24T22:00", "2026-10-24T23:17:05", "2026-10-25T01:31"] {
        run(&mut scene.feeder(table(CRONTAB, None), start, None), start, "2026-10-25T04:00").await;
    }
    assert_eq!(scene.sent(), "job@00:30 job@00:30");
    assert_eq!(scene.deduplicated(), "job@00:30");
}

#[tokio::test]
async fn a_time_that_clocks_skip_is_sent_at_the_change() {
    let scene = Scene::default();
    let mut feeder = scene.running("CRON_TZ=America/New_York\n30 2 * * * job", "2027-03-14T05:00");
    run(&mut feeder, "2027-03-14T05:00", "2027-03-14T06:59:59").await;
    assert_eq!(scene.sent(), "");
    run(&mut feeder, "2027-03-14T07:00", "2027-03-14T10:00").await;
    assert_eq!(scene.sent(), "job@07:00");
}

#[tokio::test]
async fn a_feeder_that_starts_late_sends_the_tick_once_with_its_own_time() {
    for modified in [None, Some("08:00"), Some("09:00:29")] {
        let scene = Scene::default();
        let mut feeder = scene.feeder(table("0 9 * * * job", modified), "09:00:30", None);
        run(&mut feeder, "09:00:30", "09:10").await;
        assert_eq!(scene.sent(), "job@09:00");
    }
}

#[tokio::test]
async fn a_start_looks_back_no_further_than_the_crontabs_last_change() {
    for (modified, sent) in [
        ("08:00", "a@08:57 a@08:58 a@08:59 a@09:00"),
        ("08:58:10", "a@08:59 a@09:00"),
        ("09:00:20", "a@09:00"),
    ] {
        let scene = Scene::default();
        let mut feeder =
            scene.feeder(table("* * * * * a\n55 8 * * * b", Some(modified)), "09:00:30", None);
        run(&mut feeder, "09:00:30", "09:00:30").await;
        assert_eq!((scene.sent().as_str(), scene.status.lock().unwrap().skipped), (sent, 0));
    }
}

#[tokio::test]
async fn a_reload_during_an_outage_skips_and_doubles_nothing() {
    let scene = Scene::default();
    let mut feeder = scene.running("* * * * * kept\n* * * * * edited", "08:59:30");
    run(&mut feeder, "09:00", "09:00").await;
    scene.go_down_after(Some(0));
    assert!(feeder.send_due(at("09:01")).await.is_err());
    feeder.replace(table("* * * * * new\n* * * * * kept", None));
    scene.go_down_after(None);
    run(&mut feeder, "09:02", "09:02").await;
    assert_eq!(scene.sent(), "kept@09:00 edited@09:00 new@09:01 kept@09:01 new@09:02 kept@09:02");
}

#[tokio::test]
async fn a_clock_that_is_set_back_repeats_no_tick() {
    let scene = Scene::default();
    let mut feeder = scene.running("* * * * * a", "08:59:30");
    run(&mut feeder, "09:00", "09:01").await;
    run(&mut feeder, "08:58", "08:59").await;
    feeder.replace(table("* * * * * b", None));
    run(&mut feeder, "08:59", "09:02").await;
    assert_eq!(scene.sent(), "a@09:00 a@09:01 b@09:02");
}

#[tokio::test]
async fn a_large_tick_goes_in_batches_and_resumes_where_it_failed() {
    let scene = Scene::default();
    let mut feeder = scene.running(&"0 9 * * * job\n".repeat(10_000), "08:59");
    scene.go_down_after(Some(3));
    assert!(feeder.send_due(at("09:00")).await.is_err());
    scene.go_down_after(None);
    run(&mut feeder, "09:01", "09:02").await;
    let sizes: Vec<_> = scene.sink.batches.lock().unwrap().iter().map(Vec::len).collect();
    assert_eq!(sizes, [1000; 10]);
    assert_eq!(scene.deduplicated(), scene.sent());
}

#[tokio::test]
async fn a_refused_message_holds_up_no_other() {
    let scene = Scene::default();
    let mut feeder = scene.running("0 9 * * * a\n0 9 * * * refused\n0 9 * * * b", "08:59");
    run(&mut feeder, "09:00", "09:01").await;
    assert_eq!(scene.sent(), "a@09:00 b@09:00");
    let status = scene.status.lock().unwrap();
    assert_eq!((status.succeeded, status.failed), (2, 1));
}
