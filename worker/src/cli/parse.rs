//! Gathers settings from flags, variables and the config file, in that order of strength.

use std::{collections::BTreeMap, ffi::OsString};

use procx_crds::{
    aliases,
    flags::{self, Flags, Kind, variable_name},
};

use super::{
    Command, Invocation, Second,
    catalog::{self, Catalog, Place},
    config,
};
use crate::{
    Error, ErrorKind, Result,
    handlers::{Environment, job_variables},
};

pub enum Parsed {
    Run(Box<Invocation>),
    /// With the word that follows it.
    Question(Question, Option<String>),
}

pub enum Question {
    Help,
    Version,
    Reference,
    Completions,
    #[cfg(feature = "sql")]
    Schema,
}

/// The settings from one origin.
#[derive(Default)]
pub struct Layer {
    /// Each setting's values in the order given.
    pub main: BTreeMap<String, Vec<String>>,
    pub seconds: BTreeMap<&'static str, BTreeMap<usize, Flags>>,
}

impl Layer {
    fn set(&mut self, name: &str, place: Place, value: String) -> Result<()> {
        match place {
            Place::Main => self.main.entry(name.into()).or_default().push(value),
            Place::Second(second, number, flag) => {
                self.seconds
                    .entry(second.flag)
                    .or_default()
                    .entry(number)
                    .or_default()
                    .insert(flag, value);
            }
            Place::WholeSecond(second) => {
                let endpoints = self.seconds.entry(second.flag).or_default();
                let after_last = endpoints.last_key_value().map_or(0, |(number, _)| number + 1);
                endpoints
                    .entry(if second.repeats { after_last } else { 0 })
                    .or_default()
                    .extend(pairs(second, &value)?);
            }
            Place::Elsewhere => {}
        }
        Ok(())
    }

    /// Fills in what `weaker` has and this has not. A list of endpoints comes whole from one layer.
    fn over(mut self, weaker: Self, command: &Command) -> Self {
        for (name, values) in weaker.main {
            self.main.entry(name).or_insert(values);
        }
        for (flag, mut endpoints) in weaker.seconds {
            let repeats =
                command.seconds.iter().any(|second| second.flag == flag && second.repeats);
            match self.seconds.remove(flag) {
                Some(stronger) if repeats => endpoints = stronger,
                Some(stronger) => {
                    endpoints.entry(0).or_default().extend(stronger.into_values().flatten())
                }
                None => {}
            }
            self.seconds.insert(flag, endpoints);
        }
        self
    }
}

pub fn parse(
    command: &'static Command,
    arguments: &[OsString],
    environment: Environment,
) -> Result<Parsed> {
    let catalog = Catalog::new(command);
    let (mut layer, mut words) = (Layer::default(), Vec::new());
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        if argument == "--" {
            break;
        } else if argument.len() < 2 || !argument.as_encoded_bytes().starts_with(b"-") {
            words.push(argument.clone());
            // What follows the worker's program is the program's own.
            if command.name.is_empty() {
                break;
            }
            continue;
        }
        let text = utf8("a flag", argument)?;
        let text = text.strip_prefix("--").unwrap_or(&text[1..]);
        let (name, attached) =
            text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let mut value = || match attached {
            Some(value) => Some(Ok(value)),
            None => rest.next().map(|value| utf8(&format!("-{name}"), value)),
        };
        if let Some(question) = question(name) {
            return Ok(Parsed::Question(question, value().transpose()?.map(str::to_owned)));
        }
        let name =
            aliases::FLAGS.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, flag)| flag);
        let (place, kind) = catalog.find(name).ok_or_else(|| unknown_flag(&catalog, name))?;
        let value = match kind {
            Kind::Switch => attached.unwrap_or("true"),
            _ => value().ok_or_else(|| Error::setting(name, "needs a value"))??,
        };
        layer.set(name, place, value.into())?;
    }
    words.extend(rest.cloned());

    let variables = Variables::read(&catalog, environment)?;
    let mut layer = layer.over(variables.layer, command);
    if let Some(path) =
        layer.main.get("config").and_then(|paths| paths.last()).filter(|path| !path.is_empty())
    {
        let file = config_layer(&catalog, path)
            .map_err(|error| error.context(format_args!("-config {path}")))?;
        layer = layer.over(file, command);
    }
    let required =
        layer.main.get("require").into_iter().flatten().flat_map(|names| names.split(','));
    if let Some(name) =
        required.into_iter().find(|name| variables.unknown.iter().any(|unknown| unknown == name))
    {
        let version = env!("CARGO_PKG_VERSION");
        return Err(settings_error(format_args!(
            "{name} is no setting of procx {version}: the worker is too old for it"
        )));
    }
    Ok(Parsed::Run(Box::new(Invocation::new(layer, words, variables.for_jobs, variables.unknown))))
}

fn question(name: &str) -> Option<Question> {
    match name {
        "h" | "help" => Some(Question::Help),
        "v" | "version" => Some(Question::Version),
        "reference" => Some(Question::Reference),
        "completions" => Some(Question::Completions),
        #[cfg(feature = "sql")]
        "print-schema" => Some(Question::Schema),
        _ => None,
    }
}

struct Variables {
    layer: Layer,
    /// The environment less credentials of ours and another job's variables.
    for_jobs: Environment,
    unknown: Vec<String>,
}

impl Variables {
    fn read(catalog: &Catalog, environment: Environment) -> Result<Self> {
        let command = catalog.command;
        let (mut layer, mut aliased) = (Layer::default(), Layer::default());
        let (mut for_jobs, mut unknown) = (Environment::new(), Vec::new());
        for (name, value) in environment {
            let text = name.to_str().unwrap_or_default();
            if job_variables::describes_job(text) {
                continue;
            }
            let mut sensitive = false;
            if let Some(flag) = alias(command, text) {
                if let (Some((place, _)), Some(value)) =
                    (catalog.find(flag), foreign_value(text, &value))
                {
                    aliased.set(flag, place, value)?;
                }
            } else if let Some(flag) = text
                .strip_prefix("PROCX_")
                .filter(|_| !value.is_empty() && !is_service_link(text, &value))
            {
                let flag = flag.to_ascii_lowercase().replace('_', "-");
                match catalog.find_anywhere(&flag) {
                    Some((place, kind)) => {
                        sensitive = kind == Kind::Secret;
                        layer.set(&flag, place, utf8(text, &value)?.into())?;
                    }
                    // An image may have PROCX_ variables of its own, so only a near miss is refused.
                    None => match catalog.nearest(&flag) {
                        Some(near) => {
                            return Err(settings_error(format_args!(
                                "{text} is no setting; did you mean {}?",
                                variable_name(near)
                            )));
                        }
                        None => unknown.push(text.to_owned()),
                    },
                }
            }
            if !sensitive {
                for_jobs.insert(name, value);
            }
        }
        Ok(Self { layer: layer.over(aliased, command), for_jobs, unknown })
    }
}

fn alias(command: &Command, variable: &str) -> Option<&'static str> {
    let own = aliases::COMMAND_VARIABLES
        .iter()
        .filter(|(name, ..)| *name == command.name)
        .map(|(_, alias, flag)| (alias, flag));
    let general = aliases::VARIABLES.iter().map(|(alias, flag)| (alias, flag));
    own.chain(general).find(|(alias, _)| **alias == variable).map(|(_, flag)| *flag)
}

/// Two aliases are shared with other programs, whose values must not stop the worker.
fn foreign_value(variable: &str, value: &OsString) -> Option<String> {
    let value = value.to_str().filter(|value| !value.is_empty())?;
    match variable {
        "AWS_SDK_LOAD_CONFIG" => Some("true".into()),
        "LOG_LEVEL" => ["trace", "debug", "info", "warn", "error"]
            .into_iter()
            .find(|level| value.to_ascii_lowercase().starts_with(level))
            .map(str::to_owned),
        _ => Some(value.into()),
    }
}

/// Kubernetes describes a Service named `procx-redis` in variables such as `PROCX_REDIS_PORT=tcp://…`.
fn is_service_link(name: &str, value: &OsString) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.contains("_PORT_") && (name.contains("_TCP") || name.contains("_UDP")))
        || (name.ends_with("_PORT") && value.as_encoded_bytes().starts_with(b"tcp://"))
}

fn config_layer(catalog: &Catalog, path: &str) -> Result<Layer> {
    let mut layer = Layer::default();
    for (name, value) in config::read(catalog, path)? {
        let (place, _) =
            catalog.find_anywhere(&name).ok_or_else(|| unknown_flag(catalog, &name))?;
        layer.set(&name, place, value)?;
    }
    Ok(layer)
}

/// Reads `name=value,…`. Errors quote no value, since it may be part of a password.
fn pairs(second: &Second, text: &str) -> Result<Flags> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .terminator(csv::Terminator::Any(0))
        .from_reader(text.as_bytes());
    let record = reader.records().next().and_then(|record| record.ok()).unwrap_or_default();
    let pair = |(index, part): (usize, &str)| {
        let (name, value) =
            part.split_once('=').map_or((part, None), |(name, value)| (name, Some(value)));
        let name = name.trim().trim_start_matches('-');
        match (catalog::second_flag(second, name), value) {
            (Some(_), Some(value)) => Ok((name.to_owned(), value.to_owned())),
            (Some(Kind::Switch), None) => Ok((name.to_owned(), "true".to_owned())),
            _ => {
                let catalog = Catalog::new(&crate::commands::work::COMMAND);
                let advice = match flags::nearest(name, catalog.names()) {
                    Some(near) => format!("did you mean {near}=…?"),
                    None => r#"write a pair that holds a comma as "name=a,b""#.to_owned(),
                };
                Err(Error::setting(
                    second.flag,
                    format_args!(
                        "part {} is not a driver's setting as name=value; {advice}",
                        index + 1
                    ),
                ))
            }
        }
    };
    record.iter().enumerate().map(pair).collect()
}

fn unknown_flag(catalog: &Catalog, name: &str) -> Error {
    let help = format!("procx {} -help", catalog.command.name).replace("  ", " ");
    let problem = match (catalog.find_anywhere(name), catalog.nearest(name)) {
        (Some(_), _) => format!("is a flag of another command; see {help}"),
        (None, Some(near)) => format!("no such flag; did you mean -{near}?"),
        (None, None) => format!("no such flag; see {help}"),
    };
    Error::setting(name, problem)
}

fn utf8<'a>(what: &str, text: &'a OsString) -> Result<&'a str> {
    text.to_str().ok_or_else(|| settings_error(format_args!("{what} is not valid UTF-8")))
}

fn settings_error(message: std::fmt::Arguments) -> Error {
    Error::new(ErrorKind::Settings, message)
}
