//! Jupiter's configuration, as JSON or YAML.

use std::collections::BTreeMap;

use procx_crds::{
    Secret, Span,
    flags::{fields, nearest},
    results::Destination,
    topology::{self, Topology, undeclared},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::cli::config::Document;

#[derive(Deserialize, JsonSchema)]
pub struct Config {
    pub mqurl: Option<Secret>,
    /// HOST:PORT.
    pub redisurl: Option<String>,
    #[serde(default)]
    pub channel: Channel,
    #[serde(default)]
    exchanges: BTreeMap<String, topology::Exchange>,
    #[serde(default)]
    queues: BTreeMap<String, topology::Queue>,
    #[serde(default)]
    pub jobs: BTreeMap<String, Job>,
    #[serde(default)]
    pub workers: BTreeMap<String, CommandLine>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct Channel {
    #[serde(default)]
    pub prefetch_count: u16,
}

#[derive(Deserialize, JsonSchema)]
pub struct Job {
    pub queue: String,
    pub worker: String,
    pub publish: Option<String>,
    #[serde(default)]
    pub destination: Destination,
    pub expires: Option<Span>,
    #[serde(default)]
    pub concurrency: u16,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "must be a shell command, or a list of words")]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

/// Keys that Jupiter takes and that change nothing.
const INERT: [&str; 2] = ["prefetch_size", "private"];
/// Keys whose values are not text.
const TYPED: [&str; 5] = ["autodelete", "concurrency", "default", "durable", "prefetch_count"];

impl Config {
    /// Errors begin with a place such as `jobs.echo.queue`. Unknown keys are ignored, as Jupiter
    /// ignores them, with a warning.
    pub fn parse(Document { typed: mut root, written }: Document) -> Result<Self, String> {
        if !root.is_object() {
            return Err("must be an object with exchanges, queues and jobs".into());
        }
        keep_text(&mut root, &written);
        tidy_all(&mut root)?;
        let config: Self = serde_path_to_error::deserialize(root).map_err(|error| {
            // The value is quoted, and there it may be a password.
            match error.path().to_string().as_str() {
                "mqurl" => "mqurl: must be a URL".into(),
                _ => error.to_string(),
            }
        })?;
        config.check()?;
        Ok(config)
    }

    pub fn topology(&self) -> Topology {
        Topology { exchanges: self.exchanges.clone(), queues: self.queues.clone() }
    }

    /// The routing key of the job's results, if they could reach its queue only by a binding that
    /// is meant for other messages, such as `#`. Running them would never end.
    pub fn accidental_loop<'a>(&self, job: &'a Job) -> Option<&'a String> {
        let queue = &self.queues[&job.queue];
        let exchange = self.exchanges.get(queue.exchange.as_ref()?)?;
        job.routing_key().filter(|key| exchange.default && **key != queue.routing)
    }

    fn check(&self) -> Result<(), String> {
        let topology = self.topology();
        topology.check()?;
        if self.jobs.is_empty() && topology == Topology::default() {
            return Err("has no exchanges, queues or jobs".into());
        }
        if let Some((name, _)) = self.workers.iter().find(|(_, command)| !command.is_usable()) {
            return Err(format!("workers.{name}: is empty or holds a NUL"));
        }
        for (name, job) in &self.jobs {
            if !self.queues.contains_key(&job.queue) {
                let problem = undeclared("queues", &job.queue, self.queues.keys());
                return Err(format!("jobs.{name}.queue: {problem}"));
            } else if job.routing_key().is_some() && topology.default_exchange().is_none() {
                return Err(format!(
                    "jobs.{name}.publish: needs an exchange that is marked default"
                ));
            } else if job.expires.is_some_and(|expires| expires.0.as_millis() == 0) {
                return Err(format!("jobs.{name}.expires: must be at least 1ms"));
            }
        }
        Ok(())
    }
}

impl Job {
    /// The routing key of its results, if they are published.
    pub fn routing_key(&self) -> Option<&String> {
        self.publish.as_ref().filter(|_| self.destination != Destination::Redis)
    }
}

impl CommandLine {
    /// A shell succeeds at an empty script, so every job would be acknowledged undone.
    fn is_usable(&self) -> bool {
        let words = match self {
            Self::Shell(script) => std::slice::from_ref(script),
            Self::Words(words) => words,
        };
        words.first().is_some_and(|first| !first.trim().is_empty())
            && !words.iter().any(|word| word.contains('\0'))
    }

    pub fn words(&self) -> Vec<std::ffi::OsString> {
        match self {
            Self::Shell(script) => ["sh", "-c", script].map(Into::into).into(),
            Self::Words(words) => words.iter().map(Into::into).collect(),
        }
    }
}

/// Names, binding keys and commands stay text where YAML sees a number, as in `routing: 1.10`.
fn keep_text(typed: &mut Value, written: &Value) {
    match typed {
        Value::Object(members) => {
            for (key, value) in members {
                let name = key.to_lowercase();
                let is_typed = TYPED.contains(&name.as_str()) && !value.is_object();
                if !is_typed && name != "arguments" {
                    keep_text(value, &written[key]);
                }
            }
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, item)| keep_text(item, &written[at]));
        }
        scalar => scalar.clone_from(written),
    }
}

/// Reads keys as Jupiter does: in any case, with null and "" the same as absent.
fn tidy_all(root: &mut Value) -> Result<(), String> {
    tidy::<Config>("", root)?;
    if let Some(channel) = root.get_mut("channel") {
        tidy::<Channel>("channel.", channel)?;
    }
    for (name, exchange) in named(root, "exchanges") {
        tidy::<topology::Exchange>(&format!("exchanges.{name}."), exchange)?;
        let bindings = exchange.get_mut("bind").and_then(Value::as_array_mut);
        for (index, binding) in bindings.into_iter().flatten().enumerate() {
            tidy::<topology::Binding>(&format!("exchanges.{name}.bind[{index}]."), binding)?;
        }
    }
    for (name, queue) in named(root, "queues") {
        tidy::<topology::Queue>(&format!("queues.{name}."), queue)?;
    }
    for (name, job) in named(root, "jobs") {
        tidy::<Job>(&format!("jobs.{name}."), job)?;
    }
    Ok(())
}

fn tidy<T: JsonSchema>(place: &str, value: &mut Value) -> Result<(), String> {
    let given = match value.take() {
        Value::Object(given) => given,
        Value::Null => Map::new(),
        _ => return Err(format!("{}: must be an object", place.trim_end_matches('.'))),
    };
    let known: Vec<_> = fields::<T>("").into_iter().map(|field| field.key).collect();
    let mut tidied = Map::new();
    for (written, value) in given {
        let key = written.to_lowercase();
        if key == "routing" && value.is_null() {
            return Err(format!("{place}{written}: is empty; in YAML, write # in quotes"));
        } else if value.is_null() || value == "" || INERT.contains(&key.as_str()) {
            continue;
        } else if !known.contains(&key) {
            let near = nearest(&key, known.iter().map(String::as_str));
            // With no space after its colon, a key runs on into what may be a password.
            let key = format!("{place}{}", written.split(':').next().unwrap_or_default());
            tracing::warn!(key, did_you_mean = near, "this key is unknown, and is ignored");
        } else if tidied.insert(key, value).is_some() {
            return Err(format!("{place}{written}: is given twice"));
        }
    }
    *value = tidied.into();
    Ok(())
}

fn named<'a>(
    root: &'a mut Value,
    section: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Value)> + use<'a> {
    root.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten()
}
