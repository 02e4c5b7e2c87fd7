//! The user's filters and commands. A key goes in as a value, after the JSON has been read.

use mongodb::bson::{Bson, Document, doc, oid::ObjectId};
use serde_json::Value;

use super::{connection::Server, payload};
use crate::{
    Error, Result,
    drivers::database::rows::{KEY, blame},
};

/// Operators that hold JavaScript.
const SCRIPTS: &[&str] = &["$where", "$code", "$function", "$accumulator"];
/// Stands for the key while the text is read as Extended JSON.
const MARK: &str = "procx-key";
const NO_COMMAND: &str = "must be a command such as delete or update";
/// MongoDB's code, as errors end with it.
const COMMAND_NOT_FOUND: &str = "[59]";

pub fn filter(flag: &str, text: &str) -> Result<Document> {
    if text.contains(KEY) {
        return Err(Error::setting(flag, format_args!("cannot hold {KEY}")));
    }
    document(flag, json(flag, text)?)
}

fn json(flag: &str, text: &str) -> Result<Value> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let hint = if text.contains(KEY) {
            "; \"{{key}}\" needs its quotes, whatever its type"
        } else {
            ""
        };
        Error::setting(flag, format_args!("is not JSON: {error}{hint}"))
    })
}

fn document(flag: &str, json: Value) -> Result<Document> {
    serde_json::from_value(json).map_err(|error| {
        Error::setting(flag, format_args!("is not a document in Extended JSON: {error}"))
    })
}

pub struct Command {
    pub flag: &'static str,
    template: Document,
}

/// Where in a command a value is.
#[derive(Clone, Copy, Default)]
struct Place {
    is_id: bool,
    /// Here a string that begins with `$` would name a field.
    is_expression: bool,
}

impl Command {
    pub fn read(flag: &'static str, text: &str) -> Result<Self> {
        let mut json = json(flag, text)?;
        mark(&mut json).map_err(|problem| Error::setting(flag, problem))?;
        let template = document(flag, json)?;
        if template.is_empty() {
            return Err(Error::setting(flag, NO_COMMAND));
        }
        Ok(Self { flag, template })
    }

    pub fn with_key(&self, key: &Bson) -> Document {
        fill_members(&self.template, key, Place::default())
    }

    /// Has the server check the command without running it.
    pub async fn check(&self, server: &Server) -> Result<()> {
        let mut command = self.with_key(&ObjectId::new().into());
        let name = command.keys().next().map(|name| name.to_ascii_lowercase()).unwrap_or_default();
        // The server explains only one write at a time.
        for writes in ["deletes", "updates"] {
            if let Ok(writes) = command.get_array_mut(writes) {
                writes.truncate(1);
            }
        }
        command.remove("writeConcern");
        let is_explainable = matches!(name.as_str(), "delete" | "update" | "findandmodify");
        match server.command(doc! {"explain": command, "verbosity": "queryPlanner"}).await {
            Err(error) if error.to_string().ends_with(COMMAND_NOT_FOUND) => {
                Err(Error::setting(self.flag, format_args!("{NO_COMMAND}: {error}")))
            }
            Err(error) if is_explainable => Err(blame(self.flag, error)),
            _ => Ok(()),
        }
    }
}

/// Marks wrappers such as `{"$oid": "{{key}}"}`, and refuses a key where it would be code.
fn mark(json: &mut Value) -> Result<(), String> {
    const WRAPPERS: &[&str] =
        &["$oid", "$uuid", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$date"];
    match json {
        Value::Object(members)
            if members
                .iter()
                .any(|(name, value)| WRAPPERS.contains(&name.as_str()) && value == KEY) =>
        {
            *json = serde_json::json!({MARK: true});
            Ok(())
        }
        Value::Object(members) => members.iter_mut().try_for_each(|(name, value)| {
            let is_script = SCRIPTS.contains(&name.as_str()) && value.to_string().contains(KEY);
            if is_script || name.contains(KEY) {
                return Err(format!("cannot have {KEY} in JavaScript or in a field's name"));
            }
            mark(value)
        }),
        Value::Array(items) => items.iter_mut().try_for_each(mark),
        _ => Ok(()),
    }
}

fn fill_members(members: &Document, key: &Bson, outer: Place) -> Document {
    let fill_member = |(name, value): (&String, &Bson)| {
        let is_pipeline =
            matches!(name.as_str(), "u" | "update" | "pipeline") && value.as_array().is_some();
        let place = Place {
            is_id: name == "_id" || outer.is_id && name.starts_with('$'),
            is_expression: name != "$literal"
                && name != "$match"
                && (outer.is_expression || is_pipeline || name == "$expr"),
        };
        (name.clone(), fill(value, key, place))
    };
    members.iter().map(fill_member).collect()
}

fn fill(template: &Bson, key: &Bson, place: Place) -> Bson {
    let value = match template {
        Bson::Document(members) if members.contains_key(MARK) => key.clone(),
        Bson::Document(members) => return fill_members(members, key, place).into(),
        Bson::Array(items) => return items.iter().map(|item| fill(item, key, place)).collect(),
        // Outside `_id`, a quoted ObjectId is its hex digits.
        Bson::String(text) if text == KEY && (place.is_id || key.as_object_id().is_none()) => {
            key.clone()
        }
        Bson::String(text) if text.contains(KEY) => text.replace(KEY, &payload::text(key)).into(),
        other => return other.clone(),
    };
    if place.is_expression { doc! {"$literal": value}.into() } else { value }
}
