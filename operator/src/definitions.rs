//! The CustomResourceDefinitions as YAML.

use procx_crds::resources;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{FlowMap, FlowSeq};

pub fn yaml(kind: Option<&str>) -> String {
    let layout = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let chosen = resources::definitions()
        .into_iter()
        .filter(|definition| kind.is_none_or(|kind| definition["spec"]["names"]["kind"] == kind));
    chosen
        .map(|definition| {
            serde_saphyr::to_string_with_options(&Compact(&definition), layout.clone())
        })
        .map(|yaml| format!("---\n{}", yaml.expect("a definition is plain data")))
        .collect()
}

/// Writes each small part of a schema on one line, which more than halves the files.
struct Compact<'a>(&'a Value);

impl Serialize for Compact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let small = self.0.to_string().len() <= 300;
        match self.0 {
            Value::Object(fields) if small && fields.contains_key("type") => {
                FlowMap(fields).serialize(serializer)
            }
            Value::Array(items) if small && items.iter().all(Value::is_string) => {
                FlowSeq(items).serialize(serializer)
            }
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (name, Compact(value))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Compact)),
            plain => plain.serialize(serializer),
        }
    }
}
