//! The file that `-state-file` names.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    sent_through: Timestamp,
}

fn blame(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::setting("state-file", format_args!("{}: {problem}", path.display()))
}

/// The time up to which every tick was sent, unless the file is missing or empty.
pub fn read(path: &Path) -> Result<Option<Timestamp>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|error| blame(path, error))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(State { version: 1, sent_through }) => Ok(Some(sent_through)),
        _ if bytes.is_empty() => Ok(None),
        _ => Err(blame(path, "is not a state file of version 1")),
    }
}

pub async fn write(path: PathBuf, sent_through: Timestamp) -> Result<()> {
    let write = move || {
        let replace = || {
            let mut file = crate::handlers::payload_file::beside(&path)?;
            file.write_all(&serde_json::to_vec(&State { version: 1, sent_through })?)?;
            file.as_file().sync_all()?;
            file.persist(&path).map_err(io::Error::from)
        };
        replace().map(drop).map_err(|error| blame(&path, error))
    };
    tokio::task::spawn_blocking(write).await.map_err(Error::permanent)?
}
