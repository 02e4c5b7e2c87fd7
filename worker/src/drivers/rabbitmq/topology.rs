//! Declares a topology as it is written.

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use procx_crds::topology::Topology;
use serde_json::{Map, Value};

use super::server::judge;
use crate::{Error, Result};

pub async fn declare(channel: &Channel, topology: &Topology) -> Result<()> {
    for (name, exchange) in &topology.exchanges {
        let options = ExchangeDeclareOptions {
            durable: exchange.durable,
            auto_delete: exchange.autodelete,
            ..Default::default()
        };
        let kind = ExchangeKind::Custom(exchange.kind.clone());
        channel
            .exchange_declare(name.as_str().into(), kind, options, table(&exchange.arguments))
            .await
            .map_err(blame("exchanges", name))?;
    }
    for (name, exchange) in &topology.exchanges {
        for binding in &exchange.bind {
            let (source, key) = (binding.exchange.as_str().into(), binding.routing.as_str().into());
            channel
                .exchange_bind(name.as_str().into(), source, key, <_>::default(), <_>::default())
                .await
                .map_err(blame("exchanges", name))?;
        }
    }
    for (name, queue) in &topology.queues {
        let options = QueueDeclareOptions {
            durable: queue.durable.unwrap_or(!queue.autodelete),
            auto_delete: queue.autodelete,
            ..Default::default()
        };
        channel
            .queue_declare(name.as_str().into(), options, table(&queue.arguments))
            .await
            .map_err(blame("queues", name))?;
        if let Some(exchange) = &queue.exchange {
            let (source, key) = (exchange.as_str().into(), queue.routing.as_str().into());
            channel
                .queue_bind(name.as_str().into(), source, key, <_>::default(), <_>::default())
                .await
                .map_err(blame("queues", name))?;
        }
    }
    Ok(())
}

fn blame(section: &str, name: &str) -> impl FnOnce(lapin::Error) -> Error {
    move |error| judge(error).context(format_args!("cannot declare {section}.{name}"))
}

fn table(arguments: &Map<String, Value>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in arguments {
        let value = match value {
            Value::Bool(flag) => AMQPValue::Boolean(*flag),
            Value::String(text) => AMQPValue::LongString(text.as_str().into()),
            number => number.as_i64().map_or_else(
                || AMQPValue::Double(number.as_f64().unwrap_or_default()),
                AMQPValue::LongLongInt,
            ),
        };
        table.insert(name.as_str().into(), value);
    }
    table
}
