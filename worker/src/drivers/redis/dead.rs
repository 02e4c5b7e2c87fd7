//! The list of dead letters, one JSON object each.

use super::{
    record,
    store::{Shape, Store},
};
use crate::{
    Result,
    dead_letter::{DeadLetter, Selection},
    queue::{DeadAction, Sink},
};

const PAGE_BYTES: usize = 4 << 20;
const LONGEST_PAGE: usize = 1000;

pub fn encode(letter: &DeadLetter) -> String {
    serde_json::to_string(letter).expect("a letter is plain data")
}

/// Acts on the letters that are there at the start. A replay moves each into the store's own queue
/// in one step, unless it is to go to `elsewhere`.
pub async fn walk(
    store: &Store,
    action: DeadAction,
    selection: &Selection,
    report: &mut (dyn FnMut(DeadLetter) + Send),
    elsewhere: Option<&dyn Sink>,
) -> Result<()> {
    let mut unseen: usize = store.command(redis::cmd("LLEN").arg(&store.dead_key)).await?;
    let mut wanted = selection.count.map_or(usize::MAX, |count| count as usize);
    let (mut start, mut page) = (0, 4);
    while unseen > 0 && wanted > 0 {
        let mut range = redis::cmd("LRANGE");
        let texts: Vec<Vec<u8>> = store
            .command(range.arg(&store.dead_key).arg(start).arg(start + page.min(unseen) - 1))
            .await?;
        let Some(largest) = texts.iter().map(Vec::len).max() else { break };
        // What another client pushed here is not ours to touch.
        let letters = (start..)
            .zip(&texts)
            .filter_map(|(at, text)| Some((at, text, serde_json::from_slice(text).ok()?)));
        let mut chosen: Vec<(usize, _, DeadLetter)> = letters
            .filter(|(.., letter): &(_, _, DeadLetter)| selection.matches(&letter.cause))
            .take(wanted)
            .collect();
        if action != DeadAction::List && !chosen.is_empty() {
            let replay_here = action == DeadAction::Replay && elsewhere.is_none();
            if let (DeadAction::Replay, Some(sink)) = (action, elsewhere) {
                sink.send(&chosen.iter().map(|(.., letter)| letter.replay()).collect::<Vec<_>>())
                    .await?;
            }
            let mut exhume = store.operation("exhume");
            exhume.arg(if replay_here { "replay" } else { "purge" });
            for (at, text, letter) in &chosen {
                exhume.arg(at).arg(text).arg(match store.shape {
                    _ if !replay_here => Vec::new(),
                    Shape::List(_) => record::encode(&letter.replay()).into_owned(),
                    Shape::Stream(_) => record::enveloped(&letter.replay()),
                });
            }
            let done: Vec<usize> = store.call(&exhume).await?;
            chosen.retain(|(at, ..)| done.binary_search(at).is_ok());
        }
        start += texts.len() - if action == DeadAction::List { 0 } else { chosen.len() };
        unseen -= texts.len();
        wanted -= chosen.len();
        page = (PAGE_BYTES / largest.max(1)).clamp(1, LONGEST_PAGE.min(page * 4));
        chosen.into_iter().for_each(|(.., letter)| report(letter));
    }
    Ok(())
}
