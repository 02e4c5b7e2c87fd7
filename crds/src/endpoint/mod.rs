//! Where jobs come from and where messages go.

mod aws;
mod cassandra;
mod centauri;
mod dynamo;
mod gcp;
mod mongodb;
mod nats;
mod rabbitmq;
mod redis;
mod sql;
mod tls;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    aws::*, cassandra::*, centauri::*, dynamo::*, gcp::*, mongodb::*, nats::*, rabbitmq::*,
    redis::*, sql::*, tls::*,
};
use crate::flags::{self, Field, FlagError, Flags, Variable, VariableValue, fields};

/// A queue: exactly one driver's block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Endpoint {
    AwsDynamo(Box<AwsDynamo>),
    AwsSqs(Box<AwsSqs>),
    Cassandra(Box<Cassandra>),
    Centauri(Box<Centauri>),
    GcpPubsub(Box<GcpPubsub>),
    Local(Local),
    Mongodb(Box<Mongodb>),
    Mysql(Box<Mysql>),
    Nats(Box<Nats>),
    Postgres(Box<Postgres>),
    Rabbitmq(Box<Rabbitmq>),
    RedisList(Box<RedisList>),
    RedisPubsub(Box<RedisPubsub>),
    RedisStream(Box<RedisStream>),
    Sqlite(Box<Sqlite>),
}

/// One job, whose payload is the variable PROCX_PAYLOAD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Local {}

/// A kind of endpoint, and how its settings are spelled.
pub struct Driver {
    /// The value of `-driver`.
    pub name: &'static str,
    /// The block's name in a custom resource.
    pub block: &'static str,
    /// What its flags begin with.
    pub prefix: &'static str,
    fields: fn(&str) -> Vec<Field>,
    connection: fn(&str) -> Vec<Field>,
}

const fn driver<Block: JsonSchema, Connection: JsonSchema>(
    name: &'static str,
    block: &'static str,
    prefix: &'static str,
) -> Driver {
    Driver { name, block, prefix, fields: fields::<Block>, connection: fields::<Connection> }
}

pub static DRIVERS: [Driver; 15] = [
    driver::<AwsDynamo, AwsConnection>("aws-dynamo", "awsDynamo", "aws-dynamo-"),
    driver::<AwsSqs, AwsConnection>("aws-sqs", "awsSqs", "aws-sqs-"),
    driver::<Cassandra, CassandraConnection>("cassandra", "cassandra", "cassandra-"),
    driver::<Centauri, Local>("centauri", "centauri", "centauri-"),
    driver::<GcpPubsub, GcpConnection>("gcp-pubsub", "gcpPubsub", "gcp-pubsub-"),
    driver::<Local, Local>("local", "local", "local-"),
    driver::<Mongodb, MongodbConnection>("mongodb", "mongodb", "mongo-"),
    driver::<Mysql, MysqlConnection>("mysql", "mysql", "mysql-"),
    driver::<Nats, NatsConnection>("nats", "nats", "nats-"),
    driver::<Postgres, PostgresConnection>("postgres", "postgres", "psql-"),
    driver::<Rabbitmq, RabbitmqConnection>("rabbitmq", "rabbitmq", "rabbitmq-"),
    driver::<RedisList, RedisConnection>("redis-list", "redisList", "redis-"),
    driver::<RedisPubsub, RedisConnection>("redis-pubsub", "redisPubsub", "redis-"),
    driver::<RedisStream, RedisConnection>("redis-stream", "redisStream", "redis-"),
    driver::<Sqlite, SqliteFile>("sqlite", "sqlite", "sqlite-"),
];

impl Driver {
    /// The driver that `-driver` names.
    pub fn chosen(flags: &Flags) -> Result<&'static Self, FlagError> {
        let names = || DRIVERS.iter().map(|driver| driver.name);
        let choices = || names().collect::<Vec<_>>().join(", ");
        let Some(name) = flags.get("driver") else {
            return Err(FlagError::new("driver", format!("is required: one of {}", choices())));
        };
        DRIVERS.iter().find(|driver| driver.name == name).ok_or_else(|| {
            let problem = match flags::nearest(name, names()) {
                Some(nearest) => format!("there is no driver {name:?}; did you mean {nearest}?"),
                None => format!("{name:?} is not one of {}", choices()),
            };
            FlagError::new("driver", problem)
        })
    }

    pub fn fields(&self) -> Vec<Field> {
        (self.fields)(self.prefix)
    }

    /// Reads this driver's endpoint, given its [`Self::fields`].
    pub fn read(&self, fields: &[Field], flags: &Flags) -> Result<Endpoint, FlagError> {
        let block = json!({ self.block: flags::read_object(fields, flags)? });
        serde_path_to_error::deserialize(block).map_err(|error| flags::blame(fields, &error))
    }
}

impl Endpoint {
    pub fn from_flags(flags: &Flags) -> Result<Self, FlagError> {
        let driver = Driver::chosen(flags)?;
        driver.read(&driver.fields(), flags)
    }

    /// Reads a second endpoint. It shares the connection and credentials in `source` only if it
    /// names no server or the same one, so that a password never goes to another host.
    pub fn second(own: &Flags, source: &Flags) -> Result<Self, FlagError> {
        let mut flags = own.clone();
        if let Some(driver) = source.get("driver") {
            flags.entry("driver".into()).or_insert_with(|| driver.clone());
        }
        let driver = Driver::chosen(&flags)?;
        let connection = (driver.connection)(driver.prefix);
        Self::from_flags(&Self::share_connection(&connection, &flags, source))
    }

    /// `own`, with the source's values for the `connection` fields that it lacks.
    pub(crate) fn share_connection(connection: &[Field], own: &Flags, source: &Flags) -> Flags {
        let mut flags = own.clone();
        let mut server = connection.iter().filter(|field| field.names_server);
        let names_none = server.clone().all(|field| !own.contains_key(&field.flag));
        let names_same = server.all(|field| {
            let default = field.default.as_ref();
            own.get(&field.flag).or(default) == source.get(&field.flag).or(default)
        });
        if names_none || names_same {
            for field in connection {
                if let Some(value) = source.get(&field.flag) {
                    flags.entry(field.flag.clone()).or_insert_with(|| value.clone());
                }
            }
        }
        flags
    }

    /// Whether both name one queue, as far as their settings show.
    pub fn is_same_queue(&self, other: &Self) -> bool {
        let same = |a: &RedisConnection, b, keys: [&String; 2]| {
            a.is_same_database(b) && keys[0] == keys[1]
        };
        match (self, other) {
            (Self::RedisList(a), Self::RedisList(b)) => {
                same(&a.connection, &b.connection, [&a.key, &b.key])
            }
            (Self::RedisPubsub(a), Self::RedisPubsub(b)) => {
                same(&a.connection, &b.connection, [&a.key, &b.key])
            }
            (Self::RedisStream(a), Self::RedisStream(b)) => {
                same(&a.connection, &b.connection, [&a.key, &b.key])
            }
            _ => self == other,
        }
    }

    pub fn driver(&self) -> &'static Driver {
        self.block().0
    }

    /// The variables that give a worker this endpoint. `role` is empty for the source, and
    /// otherwise such as `dead-letter-` or `to-0-`.
    pub fn variables(&self, role: &str) -> Vec<Variable> {
        let (driver, block) = self.block();
        let name = Variable {
            name: flags::variable_name(&format!("{role}driver")),
            value: VariableValue::Text(driver.name.into()),
        };
        [vec![name], flags::object_variables(&driver.fields(), &block, role)].concat()
    }

    fn block(&self) -> (&'static Driver, Value) {
        let mut tagged = serde_json::to_value(self).expect("settings are plain data");
        let driver = DRIVERS.iter().find(|driver| tagged.get(driver.block).is_some());
        let driver = driver.expect("every variant is in DRIVERS");
        (driver, tagged[driver.block].take())
    }
}
