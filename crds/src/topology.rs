//! RabbitMQ exchanges, queues and bindings, in the words of Jupiter's configuration.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::flags::nearest;

/// The longest name or routing key that AMQP carries, in bytes.
const LONGEST_NAME: usize = 255;

/// RabbitMQ exchanges, queues and bindings to declare.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Topology {
    /// Exchanges by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exchanges: BTreeMap<String, Exchange>,
    /// Queues by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<String, Queue>,
}

/// An exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Exchange {
    /// direct, fanout, topic, headers, or a plugin's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// It outlasts a restart of the broker.
    #[serde(default)]
    pub durable: bool,
    /// The broker deletes it when its last binding goes.
    #[serde(default)]
    pub autodelete: bool,
    /// Messages with a routing key and no exchange are sent here.
    #[serde(default)]
    pub default: bool,
    /// The exchanges that route to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bind: Vec<Binding>,
    /// Optional arguments, such as alternate-exchange.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub arguments: Map<String, Value>,
}

/// A route from an exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Binding {
    /// Where messages come from.
    pub exchange: String,
    /// The binding key.
    #[serde(default)]
    pub routing: String,
}

/// A queue and its binding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Queue {
    /// The exchange that routes to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange: Option<String>,
    /// The binding key.
    #[serde(default)]
    pub routing: String,
    /// It outlasts a restart of the broker. The default is true, unless it is autodelete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durable: Option<bool>,
    /// The broker deletes it, with its messages, when its last worker goes.
    #[serde(default)]
    pub autodelete: bool,
    /// Optional arguments, such as x-queue-type.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub arguments: Map<String, Value>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl Topology {
    pub fn default_exchange(&self) -> Option<&str> {
        self.exchanges.iter().find(|(_, exchange)| exchange.default).map(|(name, _)| name.as_str())
    }

    /// Finds what the broker would refuse. The message begins with the place, such as
    /// `queues.echo.exchange`.
    pub fn check(&self) -> Result<(), String> {
        for (name, exchange) in &self.exchanges {
            let place = format!("exchanges.{name}");
            check_declared(&place, name, &exchange.arguments)?;
            let known = ["direct", "fanout", "topic", "headers"];
            if !known.contains(&exchange.kind.as_str()) && !exchange.kind.starts_with("x-") {
                let (kind, known) = (&exchange.kind, known.join(", "));
                return Err(format!("{place}.type: {kind:?} is not one of {known}"));
            }
            check_length(&format!("{place}.type"), &exchange.kind)?;
            let first = self.default_exchange().filter(|first| exchange.default && first != name);
            if let Some(first) = first {
                return Err(format!("{place}.default: {first} is the default already"));
            }
            for (index, binding) in exchange.bind.iter().enumerate() {
                let place = format!("{place}.bind[{index}]");
                self.check_binding(&place, &binding.exchange, &binding.routing)?;
            }
        }
        for (name, queue) in &self.queues {
            let place = format!("queues.{name}");
            check_declared(&place, name, &queue.arguments)?;
            match &queue.exchange {
                Some(exchange) => self.check_binding(&place, exchange, &queue.routing)?,
                None if queue.routing.is_empty() => {}
                None => return Err(format!("{place}.exchange: is required with routing")),
            }
        }
        Ok(())
    }

    fn check_binding(&self, place: &str, exchange: &str, routing: &str) -> Result<(), String> {
        // Every virtual host has the amq.* exchanges.
        if !self.exchanges.contains_key(exchange) && !exchange.starts_with("amq.") {
            let problem = undeclared("exchanges", exchange, self.exchanges.keys());
            return Err(format!("{place}.exchange: {problem}"));
        }
        check_length(&format!("{place}.exchange"), exchange)?;
        check_length(&format!("{place}.routing"), routing)
    }
}

/// Says that `name` is not among the `names` of a `section`, and which of them it resembles.
pub fn undeclared<'a>(
    section: &str,
    name: &str,
    names: impl Iterator<Item = &'a String>,
) -> String {
    match nearest(name, names.map(String::as_str)) {
        Some(nearest) => format!("{name:?} is not under {section}; did you mean {nearest}?"),
        None => format!("{name:?} is not under {section}"),
    }
}

fn check_declared(place: &str, name: &str, arguments: &Map<String, Value>) -> Result<(), String> {
    if name.is_empty() {
        return Err(format!("{place}: the name is empty"));
    }
    check_length(place, name)?;
    arguments.iter().try_for_each(|(key, value)| {
        let place = format!("{place}.arguments.{key}");
        if value.is_array() || value.is_object() || value.is_null() {
            return Err(format!("{place}: must be text, a number, true or false"));
        }
        check_length(&place, key)
    })
}

fn check_length(place: &str, name: &str) -> Result<(), String> {
    if name.len() > LONGEST_NAME {
        return Err(format!("{place}: is longer than {LONGEST_NAME} bytes"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn problems_name_their_place() {
        let topic = json!({"type": "topic", "default": true});
        for (topology, problem) in [
            (json!({"exchanges": {"a": {"type": "tropic"}}}), "exchanges.a.type: \"tropic\""),
            (json!({"exchanges": {"a": topic, "b": topic}}), "exchanges.b.default: a is"),
            (
                json!({"exchanges": {"main": topic}, "queues": {"q": {"exchange": "mian"}}}),
                "queues.q.exchange: \"mian\" is not under exchanges; did you mean main?",
            ),
            (
                json!({"exchanges": {"a": {"type": "direct", "bind": [{"exchange": "far"}]}}}),
                "exchanges.a.bind[0].exchange: \"far\"",
            ),
            (json!({"queues": {"q": {"routing": "#"}}}), "queues.q.exchange: is required"),
            (json!({"queues": {"q": {"arguments": {"x": []}}}}), "queues.q.arguments.x: must"),
        ] {
            let found = serde_json::from_value::<Topology>(topology).unwrap().check().unwrap_err();
            assert!(found.starts_with(problem), "{found}");
        }
    }
}
