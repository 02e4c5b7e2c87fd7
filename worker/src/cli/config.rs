//! The file behind `-config`.

use std::collections::BTreeMap;

use crate::{Error, ErrorKind, Result};

/// The file's settings, by flag name.
pub fn read(path: &str) -> Result<Vec<(String, String)>> {
    let invalid = |problem: String| Error::new(ErrorKind::Settings, problem);
    let text = std::fs::read_to_string(path).map_err(|error| invalid(error.to_string()))?;
    let settings: BTreeMap<String, String> = serde_saphyr::from_str(&text)
        .map_err(|_| invalid("is not a YAML or JSON map of settings".into()))?;
    Ok(settings.into_iter().map(|(name, value)| (name.replace('_', "-"), value)).collect())
}
