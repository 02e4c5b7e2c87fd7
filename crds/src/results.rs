//! Where the output of jobs goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use sha2::{Digest, Sha256};

use crate::{
    Endpoint, Span,
    endpoint::RedisConnection,
    flags::{self, Field, FlagError, Flags, Variable, VariableValue},
};

/// Where the output of jobs goes: to a queue, to a Redis key, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.to) || has(self.store)",
    "message": "needs to, store or both",
}]))]
pub struct Results {
    /// The queue that each result is sent to.
    pub to: Option<Endpoint>,
    /// The Redis server that keeps each result under a key. Without a host it is the server of
    /// `to`, or else of the source.
    pub store: Option<RedisConnection>,
    #[serde(flatten)]
    pub keeping: Keeping,
}

/// Under what name, and for how long, results are kept.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Keeping {
    /// How long a result's key, or its RabbitMQ message, lasts.
    #[serde_inline_default(Span::secs(86_400))]
    pub expires: Span,
    /// The name whose hash is in result keys. It keeps apart the results of different programs for
    /// one message.
    #[serde_inline_default("procx".into())]
    #[schemars(length(min = 1))]
    pub job_name: String,
}

/// What the command line has in place of a resource's two blocks.
#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// mq sends each result to a queue, redis keeps it under a key, and both does both.
    #[serde(default)]
    destination: Destination,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    #[default]
    Mq,
    Redis,
    Both,
}

/// Begins the settings of a store on another Redis server than the queue of results.
const STORE: &str = "store-";

impl Keeping {
    /// The Redis key of a job's result, in Jupiter's format.
    pub fn key(&self, job_id: &str) -> String {
        format!("jupiter.{job_id}.{}.result", hex::encode(Sha256::digest(&self.job_name)))
    }
}

impl Results {
    /// What `-result` takes beside the settings of an endpoint.
    pub fn fields() -> Vec<Field> {
        let store = flags::fields::<RedisConnection>("redis-")
            .into_iter()
            .map(|field| Field { flag: format!("{STORE}{}", field.flag), ..field });
        [flags::fields::<Choice>(""), flags::fields::<Keeping>(""), store.collect()].concat()
    }

    /// Reads the settings of `-result`. Both places share the connection in `source` as a second
    /// endpoint does.
    pub fn from_flags(own: &Flags, source: &Flags) -> Result<Self, FlagError> {
        let Choice { destination } = flags::read(&flags::fields::<Choice>(""), own)?;
        let keeping: Keeping = flags::read(&flags::fields::<Keeping>(""), own)?;
        if keeping.expires.0.as_millis() == 0 {
            return Err(FlagError::new("expires", "must be at least 1ms"));
        }
        let stray = own.keys().find(|flag| flag.starts_with(STORE));
        if let (Destination::Mq, Some(flag)) = (destination, stray) {
            return Err(FlagError::new(flag, "needs destination=redis or destination=both"));
        }
        let to = (destination != Destination::Redis).then(|| Endpoint::second(own, source));
        let store = (destination != Destination::Mq).then(|| store(own, source));
        Ok(Self { to: to.transpose()?, store: store.transpose()?, keeping })
    }

    /// The `PROCX_RESULT_*` variables that give a worker these settings.
    pub fn variables(&self) -> Vec<Variable> {
        let destination = match (&self.to, &self.store) {
            (_, None) => "mq",
            (None, Some(_)) => "redis",
            (Some(_), Some(_)) => "both",
        };
        let mut variables = vec![Variable {
            name: flags::variable_name("result-destination"),
            value: VariableValue::Text(destination.into()),
        }];
        variables.extend(self.to.iter().flat_map(|to| to.variables("result-")));
        let object = serde_json::to_value(self).expect("settings are plain data");
        let store = flags::fields::<RedisConnection>("redis-");
        variables.extend(flags::object_variables(&store, &object["store"], "result-store-"));
        variables.extend(flags::object_variables(
            &flags::fields::<Keeping>(""),
            &object,
            "result-",
        ));
        variables
    }
}

fn store(own: &Flags, source: &Flags) -> Result<RedisConnection, FlagError> {
    let fields = flags::fields::<RedisConnection>("redis-");
    let apart: Flags = own
        .iter()
        .filter_map(|(flag, value)| Some((flag.strip_prefix(STORE)?.to_owned(), value.clone())))
        .collect();
    let shared = if apart.is_empty() { own } else { &apart };
    flags::read(&fields, &Endpoint::share_connection(&fields, shared, source))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn flags(pairs: &[(&str, &str)]) -> Flags {
        pairs.iter().map(|(flag, value)| (flag.to_string(), value.to_string())).collect()
    }

    #[test]
    fn the_key_is_jupiters() {
        let keeping = Keeping { expires: Span::secs(1), job_name: "abc".into() };
        let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(keeping.key("7"), format!("jupiter.7.{hash}.result"));
    }

    #[test]
    fn the_password_of_the_source_stays_with_its_server() {
        let source =
            flags(&[("driver", "redis-list"), ("redis-host", "a"), ("redis-password", "secret")]);
        let store = |own| Results::from_flags(&flags(own), &source).unwrap().store.unwrap();
        assert_eq!(store(&[("destination", "redis")]).password, Some("secret".into()));
        assert_eq!(store(&[("destination", "redis"), ("redis-host", "b")]).password, None);
        assert_eq!(store(&[("destination", "redis"), ("store-redis-host", "b")]).password, None);
    }

    #[test]
    fn variables_give_the_same_settings_back() {
        let results: Results = serde_json::from_value(json!({
            "to": {"redisList": {"host": "a", "key": "out"}},
            "store": {"host": "b", "db": 2},
            "expires": "3d",
            "jobName": "echo",
        }))
        .unwrap();
        let own = results.variables().into_iter().map(|Variable { name, value }| {
            let VariableValue::Text(text) = value else { panic!("{name} is no secret") };
            (name["PROCX_RESULT_".len()..].to_lowercase().replace('_', "-"), text)
        });
        assert_eq!(Results::from_flags(&own.collect(), &Flags::new()), Ok(results));
    }
}
