//! The file behind `-config`. No error quotes a value, since it may be a password.

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use procx_crds::flags::Kind;
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::catalog::{Catalog, Place};
use crate::{Error, ErrorKind, Result};

const LARGEST_FILE: u64 = 1 << 20;
/// The flags, other than endpoints, that may be given many times.
const REPEATED: [&str; 2] = ["attr", "id"];

type Settings = Vec<(String, String)>;

/// A YAML or JSON document, read in two ways.
pub struct Document {
    pub typed: Value,
    /// The same shape, with each scalar as the text that is in the file.
    pub written: Value,
}

pub fn load(path: &Path) -> Result<Document> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(invalid)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(invalid("is larger than the limit of 1 MiB"));
    }
    let typed: Value =
        serde_saphyr::from_reader_with_options(&bytes[..], options()).map_err(malformed)?;
    if !typed.is_object() {
        return Ok(Document { typed, written: Value::Null });
    }
    let written = serde_saphyr::with_deserializer_from_reader(&bytes[..], |yaml| {
        AsWritten(&typed).deserialize(yaml)
    });
    Ok(Document { written: written.map_err(malformed)?, typed })
}

/// The file's settings, by flag name.
pub fn read(catalog: &Catalog, path: &str) -> Result<Settings> {
    let Document { typed, written } = load(Path::new(path))?;
    if !typed.is_object() && !typed.is_null() {
        return Err(invalid("is not a YAML or JSON map of settings, such as `driver: nats`"));
    }
    let mut flattener = Flattener { catalog, settings: Vec::new(), seen: BTreeSet::new() };
    flattener.add_members("", &typed, &written)?;
    translate_jobstream(flattener.settings)
}

/// Names each value by its path, so that `redis: {host: a}` is `redis-host`.
struct Flattener<'a> {
    catalog: &'a Catalog,
    settings: Settings,
    seen: BTreeSet<String>,
}

impl Flattener<'_> {
    fn add_members(&mut self, prefix: &str, typed: &Value, written: &Value) -> Result<()> {
        for (key, value) in typed.as_object().into_iter().flatten() {
            let name = key.trim_start_matches('-').to_ascii_lowercase().replace('_', "-");
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
                return Err(invalid(
                    "a key is not the name of a flag; is the space after a colon missing?",
                ));
            }
            self.add(format!("{prefix}{name}"), value, &written[key])?;
        }
        Ok(())
    }

    fn add(&mut self, name: String, typed: &Value, written: &Value) -> Result<()> {
        let values = match (self.catalog.find_anywhere(&name), typed) {
            (_, Value::Null) | (Some((Place::Elsewhere, _)), _) => return Ok(()),
            (Some((_, Kind::Json)), Value::Object(_) | Value::Array(_))
            | (Some((_, Kind::Switch)), Value::Bool(_)) => vec![typed.to_string()],
            (_, Value::Object(_)) => return self.add_members(&format!("{name}-"), typed, written),
            (Some((Place::WholeSecond(second), _)), Value::Array(endpoints)) if second.repeats => {
                for (number, endpoint) in endpoints.iter().enumerate() {
                    match &written[number] {
                        Value::String(pairs) => self.settings.push((name.clone(), pairs.clone())),
                        written => {
                            self.add_members(&format!("{name}-{number}-"), endpoint, written)?
                        }
                    }
                }
                return Ok(());
            }
            (Some((_, Kind::List(_))), Value::Array(_)) => {
                let items = texts(&name, written)?;
                if items.iter().any(|item| item.contains(',')) {
                    return Err(Error::setting(&name, "an item cannot hold a comma"));
                }
                vec![items.join(",")]
            }
            (Some(_), Value::Array(_)) if !REPEATED.contains(&&*name) => {
                return Err(Error::setting(&name, "takes one value, not a list"));
            }
            _ => texts(&name, written)?,
        };
        if !self.seen.insert(name.clone()) {
            return Err(Error::setting(&name, "is given twice"));
        }
        self.settings.extend(values.into_iter().map(|value| (name.clone(), value)));
        Ok(())
    }
}

/// A scalar's text, or that of each item in a list.
fn texts(name: &str, written: &Value) -> Result<Vec<String>> {
    let items = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
    let texts: Option<_> = items.iter().map(|item| item.as_str().map(str::to_owned)).collect();
    texts.ok_or_else(|| Error::setting(name, "each item must be a plain value"))
}

/// Jobstream's three keys stand for an SQS queue whose bodies are in base64.
fn translate_jobstream(mut settings: Settings) -> Result<Settings> {
    let has = |settings: &Settings, key: &str| settings.iter().any(|(name, _)| name == key);
    if !has(&settings, "sqs-queue-name") && !has(&settings, "aws-account-id") {
        return Ok(settings);
    }
    let value = |key: &str| {
        let found = settings.iter().find(|(name, _)| *name == key.replace('_', "-"));
        let value = found.map(|(_, value)| value.trim()).unwrap_or_default();
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        match value {
            "" => Err(invalid(format_args!("{key} is missing, and a Jobstream file needs it"))),
            _ if value.bytes().all(plain) => Ok(value),
            _ => Err(invalid(format_args!("{key} may hold only letters, digits, - _ and ."))),
        }
    };
    let (queue, region, account) =
        (value("sqs_queue_name")?, value("aws_region")?, value("aws_account_id")?);
    if account.len() != 12 || !account.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid("aws_account_id must be 12 digits, leading zeros included"));
    } else if has(&settings, "aws-sqs-queue-url") {
        return Err(invalid("sqs_queue_name and aws-sqs-queue-url both name the queue"));
    }
    let url = format!("https://sqs.{region}.amazonaws.com/{account}/{queue}");
    settings.retain(|(name, _)| name != "sqs-queue-name" && name != "aws-account-id");
    for (name, value) in [("driver", "aws-sqs"), ("aws-sqs-queue-url", &url), ("codec", "base64")] {
        if !has(&settings, name) {
            settings.push((name.into(), value.into()));
        }
    }
    Ok(settings)
}

/// Reads a document again, knowing its shape, to get each scalar as it is written. Read by its
/// looks, the password `1e3` would be 1000 and an account id would lose its leading zeros.
struct AsWritten<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for AsWritten<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) => yaml.deserialize_map(self),
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Null => IgnoredAny::deserialize(yaml).map(|_| Value::Null),
            _ => String::deserialize(yaml).map(Value::String),
        }
    }
}

impl<'de> Visitor<'de> for AsWritten<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = yaml.next_key::<String>()? {
            let value = yaml.next_value_seed(AsWritten(&self.0[&key]))?;
            map.insert(key, value);
        }
        Ok(map.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = yaml.next_element_seed(AsWritten(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(items.into())
    }
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // An unquoted password that begins with ! would otherwise vanish as a tag.
        reject_unsupported_tags: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
    }
}

fn malformed(error: serde_saphyr::Error) -> Error {
    use serde_saphyr::Error::*;
    let what = match error.without_snippet() {
        DuplicateMappingKey { .. } => "a key is given twice",
        MultipleDocuments { .. } => "holds more than one document",
        InvalidUtf8Input | IOError { .. } => "is not UTF-8 text",
        Budget { .. } | AliasReplayLimitExceeded { .. } => "is nested or repeated too much",
        _ => {
            "is not valid YAML or JSON (blanks must be plain spaces, a comment begins with #, and a \
             value with special characters needs quotes)"
        }
    };
    match error.location() {
        Some(at) => invalid(format_args!("line {}, column {}: {what}", at.line(), at.column())),
        None => invalid(what),
    }
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Settings, problem)
}
