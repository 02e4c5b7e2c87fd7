use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{
    PodSettings, PoolSettings, PoolStatus, Worker,
    schema::{Rule, outlined, undescribed},
};
use crate::{
    Endpoint,
    flags::{Variable, variables},
    results::Results,
    settings::{EngineSettings, HandlerSettings, LogSettings, WireSettings, defaults},
    topology::Topology,
};

/// A program, and the queue whose jobs it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "procx.dev",
    version = "v1alpha1",
    kind = "ProcX",
    plural = "procxes",
    namespaced,
    status = "PoolStatus",
    doc = "Runs a program for each job of a queue.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ProcXSpec {
    /// The image that holds the program. It need not hold procx.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The program and its arguments, taken literally. With the http handler, the server's command,
    /// if not the image's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Where jobs come from.
    pub source: Endpoint,
    /// Where jobs go that have failed for good, in place of the source's own store.
    #[schemars(transform = undescribed)]
    pub dead_letter: Option<Endpoint>,
    /// Where the output of jobs goes.
    #[schemars(transform = outlined)]
    pub results: Option<Results>,
    /// RabbitMQ exchanges, queues and bindings to declare on the server of the source, or else of
    /// the results. Its fields are those of a rabbitmq block's topology.
    #[schemars(transform = undescribed)]
    pub topology: Option<Topology>,
    #[serde(flatten)]
    pub handler: HandlerSettings,
    #[serde(flatten)]
    pub engine: EngineSettings,
    #[serde(flatten)]
    pub wire: WireSettings,
    #[serde(flatten)]
    pub log: LogSettings,
    #[serde(flatten)]
    pub pool: PoolSettings,
    #[serde(flatten)]
    pub pod: PodSettings,
    /// The procx that runs in the pods.
    #[serde(default = "defaults::<InjectedWorker>")]
    pub worker: InjectedWorker,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InjectedWorker {
    /// Copy procx into the pod. Turn it off for an image whose entrypoint is procx already.
    #[serde_inline_default(true)]
    pub inject: bool,
    #[serde(flatten)]
    pub procx: Worker,
}

impl ProcXSpec {
    /// The variables that give a worker these settings.
    pub fn variables(&self) -> Vec<Variable> {
        let (mut source, mut results) = (self.source.clone(), self.results.clone());
        let result_queue = results.as_mut().and_then(|results| results.to.as_mut());
        if let (Some(topology), (Endpoint::Rabbitmq(on), _) | (_, Some(Endpoint::Rabbitmq(on)))) =
            (&self.topology, (&mut source, result_queue))
        {
            on.connection.topology = Some(topology.clone());
        }
        [
            source.variables(""),
            results.iter().flat_map(Results::variables).collect(),
            self.dead_letter.iter().flat_map(|to| to.variables("dead-letter-")).collect(),
            variables(&self.handler),
            variables(&self.engine),
            variables(&self.wire),
            variables(&self.log),
        ]
        .concat()
    }
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        field: ".command",
        holds: "(has(self.command) && size(self.command) > 0) || !self.worker.inject || \
                self.handler in ['http', 'command']",
        message: "is required, because procx takes the place of the image's entrypoint",
    },
    Rule {
        field: ".command",
        holds: "self.handler != 'command' || !has(self.command)",
        message: "the command handler takes each command from its message",
    },
    Rule {
        field: ".httpUrl",
        holds: "(self.handler == 'http') == has(self.httpUrl)",
        message: "the http handler needs it, and no other handler takes it",
    },
    Rule {
        field: ".podTemplate.spec.initContainers",
        holds: "self.handler != 'http' || !self.?podTemplate.?spec.?initContainers.hasValue() || \
                !self.podTemplate.spec.initContainers.exists(c, \
                c.name == 'app' && has(c.lifecycle) && has(c.lifecycle.preStop))",
        message: "a preStop hook on app would run while procx still sends it jobs",
    },
    Rule {
        field: ".topology",
        holds: "!has(self.topology) || (has(self.source.rabbitmq) ? \
                !has(self.source.rabbitmq.topology) : \
                self.?results.to.rabbitmq.hasValue() && !has(self.results.to.rabbitmq.topology))",
        message: "needs a rabbitmq source or results.to that has no topology of its own",
    },
    Rule {
        field: ".timeout",
        holds: "!has(self.source.awsSqs) || !has(self.timeout) || \
                (!self.timeout.contains('d') && duration(self.timeout) <= duration('12h'))",
        message: "SQS cannot hold a message for longer than 12h",
    },
];
