//! `procx up`.

use std::process::ExitCode;

use procx_crds::settings::{
    DaemonSettings, EngineSettings, HandlerSettings, UpSettings, WireSettings,
};

use crate::cli::{Command, group};

pub const COMMAND: Command = Command {
    name: "up",
    usage: "[flags] FILE",
    summary: "Declare the RabbitMQ topology in a file, and run its jobs.",
    groups: &[
        group::<UpSettings>,
        group::<HandlerSettings>,
        group::<EngineSettings>,
        group::<WireSettings>,
        group::<DaemonSettings>,
    ],
    seconds: &[],
    run: |invocation| {
        Box::pin(async move {
            crate::up::run(&invocation, &Default::default(), None).await.map(|()| ExitCode::SUCCESS)
        })
    },
};
