//! The command line of `procx-operator`.

use std::{net::SocketAddr, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use procx_crds::{Span, resources};

use crate::{control, definitions, plan::Installation, reference};

/// Runs procx workers, schedules and fan-outs on Kubernetes.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Reconcile the resources of the current cluster
    Run(Box<Options>),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Only this one
        #[arg(value_parser = ["ProcX", "CronFeed", "FanOut"])]
        kind: Option<String>,
    },
    /// Print the reference of the resources' fields, as Markdown
    Reference,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub installation: Installation,
    /// Watch this namespace alone
    #[arg(long)]
    pub namespace: Option<String>,
    /// The Lease, in the operator's own namespace, that its replicas compete for
    #[arg(long, default_value = "procx-operator")]
    pub lease: String,
    /// Serve /metrics, /healthz and /readyz at the first of these addresses that can be opened
    #[arg(long, default_value = "127.0.0.1:8080", value_delimiter = ',')]
    pub listen: Vec<SocketAddr>,
    /// How often each worker and watcher is asked for its status
    #[arg(long, default_value = "5s")]
    pub poll_interval: Span,
    /// The least severe level that is logged
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    /// Log lines as JSON
    #[arg(long)]
    pub log_json: bool,
}

pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(options) => return run(&options),
        Command::Crds { kind } => print!("{}", definitions::yaml(kind.as_deref())),
        Command::Reference => print!("{}", reference::markdown(&resources::definitions())),
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    let log = log.with_max_level(options.log_level).with_target(false);
    if options.log_json {
        log.json().init();
    } else {
        log.init();
    }
    match control::run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
