//! Turns a settings struct into flags and back, by reading its JSON schema.
//!
//! A field's flag is its name in kebab case behind the group's prefix. These schema extensions
//! adjust that: `x-flag` gives the whole flag name, `x-value` the placeholder in help text, and
//! `x-server` marks a field that says which server an endpoint is on.

use std::collections::BTreeMap;

use heck::ToKebabCase;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::Secret;

/// Settings as text, by flag name without the dash.
pub type Flags = BTreeMap<String, String>;

/// A setting that cannot be used, named by its flag.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("-{flag}: {problem}")]
pub struct FlagError {
    pub flag: String,
    pub problem: String,
}

impl FlagError {
    pub fn new(flag: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { flag: flag.into(), problem: problem.into() }
    }
}

/// How a field's value is written as text.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Switch,
    Integer {
        least: i64,
        most: i64,
    },
    Text,
    Secret,
    Choice(Vec<String>),
    /// Separated by commas.
    List(Box<Kind>),
    Json,
}

/// One setting.
#[derive(Clone, Debug)]
pub struct Field {
    pub flag: String,
    /// The name in a custom resource.
    pub key: String,
    pub kind: Kind,
    pub placeholder: String,
    pub doc: String,
    pub default: Option<String>,
    pub required: bool,
    pub names_server: bool,
}

/// A `PROCX_*` variable for a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub value: VariableValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VariableValue {
    Text(String),
    Secret(Secret),
}

/// The variable that stands for a flag.
pub fn variable_name(flag: &str) -> String {
    format!("PROCX_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = if word.len() > 6 { 2 } else { 1 };
    let distances = candidates.into_iter().map(|name| (strsim::osa_distance(word, name), name));
    distances.filter(|(distance, _)| *distance <= allowed).min().map(|(_, name)| name)
}

/// The settings that `T` declares. `prefix` is empty or ends in a dash.
pub fn fields<T: JsonSchema>(prefix: &str) -> Vec<Field> {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().subschema_for::<T>().to_value();
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .map(|(key, property)| {
            // An optional enum is wrapped as "this or null".
            let inner = property["anyOf"].get(0).unwrap_or(property);
            let kind = Kind::of(inner);
            let text = |name: &str| property[name].as_str().or(inner[name].as_str());
            Field {
                flag: text("x-flag")
                    .map_or_else(|| format!("{prefix}{}", key.to_kebab_case()), str::to_owned),
                key: key.clone(),
                placeholder: text("x-value").map_or_else(|| kind.placeholder(), str::to_owned),
                doc: text("description").unwrap_or_default().replace('\n', " "),
                default: kind.write(&property["default"]),
                required: required.iter().any(|name| name == key),
                names_server: property["x-server"] == true,
                kind,
            }
        })
        .collect()
}

/// Reads `T` from the flags that its `fields` name.
pub fn read<T: DeserializeOwned>(fields: &[Field], flags: &Flags) -> Result<T, FlagError> {
    let object = read_object(fields, flags)?;
    serde_path_to_error::deserialize(Value::Object(object)).map_err(|error| blame(fields, &error))
}

pub(crate) fn read_object(
    fields: &[Field],
    flags: &Flags,
) -> Result<Map<String, Value>, FlagError> {
    let mut object = Map::new();
    for field in fields {
        match flags.get(&field.flag).filter(|text| !text.is_empty()) {
            Some(text) => {
                let value =
                    field.kind.read(text).map_err(|why| FlagError::new(&field.flag, why))?;
                object.insert(field.key.clone(), value);
            }
            None if field.required => {
                let problem = format!("is required (or set {})", variable_name(&field.flag));
                return Err(FlagError::new(&field.flag, problem));
            }
            None => {}
        }
    }
    Ok(object)
}

pub(crate) fn blame(
    fields: &[Field],
    error: &serde_path_to_error::Error<serde_json::Error>,
) -> FlagError {
    let path = error.path().to_string();
    let field = path.split(['.', '[']).find_map(|key| fields.iter().find(|field| field.key == key));
    FlagError::new(field.map_or(path.as_str(), |field| &field.flag), error.inner().to_string())
}

/// The variables that give a worker `settings`. Defaults are left out, so that a worker needs to
/// know only the settings in use.
pub fn variables<T: JsonSchema + Serialize>(settings: &T) -> Vec<Variable> {
    let object = serde_json::to_value(settings).expect("settings are plain data");
    object_variables(&fields::<T>(""), &object, "")
}

pub(crate) fn object_variables(fields: &[Field], object: &Value, prefix: &str) -> Vec<Variable> {
    let variable = |field: &Field| {
        let value = &object[&field.key];
        let value = match field.kind {
            Kind::Secret => VariableValue::Secret(serde_json::from_value(value.clone()).ok()?),
            _ => VariableValue::Text(
                field.kind.write(value).filter(|text| Some(text) != field.default.as_ref())?,
            ),
        };
        Some(Variable { name: variable_name(&format!("{prefix}{}", field.flag)), value })
    };
    fields.iter().filter_map(variable).collect()
}

impl Kind {
    fn of(schema: &Value) -> Self {
        if schema["x-value"] == "SECRET" {
            return Self::Secret;
        }
        let plain = schema["enum"].as_array().into_iter().flatten();
        let documented = schema["oneOf"].as_array().into_iter().flatten().map(|one| &one["const"]);
        let choices: Vec<_> =
            plain.chain(documented).filter_map(Value::as_str).map(str::to_owned).collect();
        if !choices.is_empty() {
            return Self::Choice(choices);
        }
        match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
            Some("boolean") => Self::Switch,
            Some("integer") => Self::Integer {
                least: schema["minimum"].as_i64().unwrap_or(i64::MIN),
                most: schema["maximum"].as_i64().unwrap_or(i64::MAX),
            },
            Some("string") => Self::Text,
            Some("array") => match Self::of(&schema["items"]) {
                Self::Json => Self::Json,
                item => Self::List(Box::new(item)),
            },
            _ => Self::Json,
        }
    }

    fn placeholder(&self) -> String {
        match self {
            Self::Switch => String::new(),
            Self::Integer { .. } => "N".into(),
            Self::Text | Self::Secret => "TEXT".into(),
            Self::Choice(choices) => choices.join("|"),
            Self::List(_) => "LIST".into(),
            Self::Json => "JSON".into(),
        }
    }

    fn read(&self, text: &str) -> Result<Value, String> {
        match self {
            Self::Switch => match text.to_ascii_lowercase().as_str() {
                "1" | "t" | "true" => Ok(true.into()),
                "0" | "f" | "false" => Ok(false.into()),
                _ => Err(format!("{text:?} is neither true nor false")),
            },
            Self::Integer { least, most } => match text.trim().parse::<i64>() {
                Ok(number) if number < *least => Err(format!("must be at least {least}")),
                Ok(number) if number > *most => Err(format!("must be at most {most}")),
                Ok(number) => Ok(number.into()),
                Err(_) => Err(format!("{text:?} is not a whole number")),
            },
            Self::Text | Self::Secret => Ok(text.into()),
            Self::Choice(choices) => choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(text))
                .map(|choice| choice.as_str().into())
                .ok_or_else(|| format!("{text:?} is not one of {}", choices.join(", "))),
            Self::List(item) => text.split(',').map(|text| item.read(text)).collect(),
            Self::Json => {
                serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))
            }
        }
    }

    fn write(&self, value: &Value) -> Option<String> {
        match (self, value) {
            (_, Value::Null) => None,
            (_, Value::String(text)) => Some(text.clone()),
            (_, Value::Array(items)) if items.is_empty() => None,
            (Self::List(item), Value::Array(items)) => Some(
                items.iter().filter_map(|value| item.write(value)).collect::<Vec<_>>().join(","),
            ),
            _ => Some(value.to_string()),
        }
    }
}
