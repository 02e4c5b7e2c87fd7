//! `-reference`: every flag and every driver's promises, as Markdown.

use std::fmt::Write;

use procx_crds::{
    Span, aliases,
    endpoint::DRIVERS,
    flags::{Field, variable_name},
};

use super::{catalog, help};
use crate::{commands, drivers, queue::AttemptCount};

const INTRODUCTION: &str = "\
# Reference

`procx -reference` writes this page.

Flags take one dash or two, as `-name value` or `-name=value`; a switch takes a value only after `=`.
`-x-y` is also the variable `PROCX_X_Y`. A flag beats its variable, which beats `-config FILE`.
The worker's flags end at its program, and every command's at `--`.

A second endpoint (`-dead-letter`, `-result`, `-to`) is a driver's flags as `name=value,…`, with a pair that
holds a comma in double quotes: `-to driver=rabbitmq,rabbitmq-url=amqp://mq,rabbitmq-queue=q`. As variables it is
`PROCX_DEAD_LETTER_REDIS_KEY` or `PROCX_TO_0_REDIS_KEY`. Its driver defaults to the source's. It shares the source's
connection and credentials only if it names no server, or the same one.

| Exit code | Meaning |
|---|---|
| 0 | Success, or no job |
| 1 | A job or the broker failed |
| 2 | A setting is wrong, or the program is missing |
";

pub fn markdown() -> String {
    let mut page = INTRODUCTION.to_owned() + &promises();
    page += &section("Every command", "", catalog::fields_of(&catalog::COMMON));
    for command in commands::all() {
        let about = format!("`{}`\n\n{}\n\n", help::usage(command), command.summary);
        page += &section(
            &format!("Command: {}", help::title(command)),
            &about,
            &help::own_fields(command),
        );
    }
    for driver in &DRIVERS {
        let about = format!("In a resource, the block `{}`.\n\n", driver.block);
        page +=
            &section(&format!("Driver: {}", driver.name), &about, catalog::driver_fields(driver));
    }
    page += "\n## Other spellings\n\n| Spelling | Flag |\n|---|---|\n";
    let variables = aliases::VARIABLES.iter().map(|(alias, flag)| (format!("`{alias}`"), flag));
    let own = aliases::COMMAND_VARIABLES
        .iter()
        .map(|(command, alias, flag)| (format!("`{alias}` (in `{command}`)"), flag));
    let flags = aliases::FLAGS.iter().map(|(alias, flag)| (format!("`-{alias}`"), flag));
    for (alias, flag) in variables.chain(own).chain(flags) {
        let _ = writeln!(page, "| {alias} | `-{flag}` |");
    }
    page
}

fn promises() -> String {
    let mut table = "\n## What each driver promises\n\n\
        | Driver | A crashed worker's job returns | Many workers | Attempts counted | Own dead letters | \
        Counts its jobs | Sink | Deduplicates | Default `-wait` | Tested against |\n\
        |---|---|---|---|---|---|---|---|---|---|\n"
        .to_owned();
    for driver in drivers::abilities() {
        let [durable, claims, dead_letters, counts, sink, deduplicates] = [
            driver.durable,
            driver.claims,
            driver.dead_letters,
            driver.counts,
            driver.sink,
            driver.deduplicates,
        ]
        .map(|able| if able { "yes" } else { "no" });
        let attempts = match driver.attempts {
            AttemptCount::Exact => "exactly",
            AttemptCount::ByDelivery => "by delivery",
            AttemptCount::InMemory => "in memory",
        };
        let wait = driver.default_wait.map_or("for ever".into(), |wait| Span(wait).to_string());
        let (name, tested) = (driver.name, driver.tested_against);
        let _ = writeln!(
            table,
            "| {name} | {durable} | {claims} | {attempts} | {dead_letters} | {counts} | {sink} | {deduplicates} | {wait} | {tested} |"
        );
    }
    table
}

fn section<'a>(title: &str, about: &str, fields: impl IntoIterator<Item = &'a Field>) -> String {
    let row = |field: &Field| {
        let default = help::shown_default(field).map(|default| format!("`{default}`"));
        let default =
            default.unwrap_or_else(|| if field.required { "required" } else { "" }.into());
        let flag = format!("`-{}`", format!("{} {}", field.flag, field.placeholder).trim_end());
        let cells = [flag, format!("`{}`", variable_name(&field.flag)), default, field.doc.clone()];
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let rows: String = fields.into_iter().map(row).collect();
    let head = if rows.is_empty() {
        ""
    } else {
        "| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n"
    };
    format!("\n## {title}\n\n{about}{head}{rows}").trim_end().to_owned() + "\n"
}
