//! `-help`: one screen, which leads to a page for each command and driver.

use std::fmt::Write;

use procx_crds::{
    endpoint::DRIVERS,
    flags::{self, Field, Kind},
};

use super::{Command, catalog};
use crate::{Error, Result, commands};

const WIDTH: usize = 80;

pub fn page(command: &'static Command, topic: Option<&str>) -> Result<String> {
    let topic = match topic {
        _ if !command.name.is_empty() => return Ok(command_page(command)),
        None => return Ok(overview()),
        Some(topic) => topic,
    };
    if let Some(command) = commands::all().find(|command| title(command) == topic) {
        Ok(command_page(command))
    } else if let Some(driver) = DRIVERS.iter().find(|driver| driver.name == topic) {
        Ok(format!("Flags of -driver {topic}:\n{}", list(catalog::driver_fields(driver))))
    } else {
        let topics = commands::all().map(title).chain(DRIVERS.iter().map(|driver| driver.name));
        let advice = flags::nearest(topic, topics)
            .map_or("see procx -help".into(), |near| format!("did you mean {near}?"));
        Err(Error::setting("help", format_args!("{topic:?} is no command or driver; {advice}")))
    }
}

pub fn title(command: &Command) -> &'static str {
    if command.name.is_empty() { "worker" } else { command.name }
}

pub fn usage(command: &Command) -> String {
    format!("procx {} {}", command.name, command.usage).replace("  ", " ")
}

/// A command's own flags, second endpoints included.
pub fn own_fields(command: &Command) -> Vec<Field> {
    let seconds = command.seconds.iter().map(|second| {
        let extras = catalog::fields_of(second.groups)
            .map(|field| format!(" It also takes {}: {}", field.flag, field.doc));
        Field {
            flag: second.flag.into(),
            key: String::new(),
            kind: Kind::Text,
            placeholder: "NAME=VALUE,…".into(),
            doc: second.doc.to_owned() + &extras.collect::<String>(),
            default: None,
            required: false,
            names_server: false,
        }
    });
    catalog::fields_of(command.groups).cloned().chain(seconds).collect()
}

fn overview() -> String {
    let mut page = format!(
        "procx turns any program into a queue worker that loses no job.\n\n  {}\n  \
         procx -driver redis-list -redis-key jobs -daemon -concurrency 4 ./work.sh\n\nCommands:\n",
        usage(&commands::work::COMMAND)
    );
    for command in commands::NAMED {
        let _ = writeln!(page, "  {:8} {}", command.name, command.summary);
    }
    let drivers: Vec<_> = DRIVERS.iter().map(|driver| driver.name).collect();
    page += &wrap(&format!("Drivers: {}", drivers.join(", ")), "\n", "\n  ");
    page + "\n\nFlags: procx -help worker, procx -help COMMAND, procx -help DRIVER.\n\
            The flag -x-y is also the variable PROCX_X_Y.\n\
            Also: procx -version, procx -completions bash|zsh|fish, procx -reference,\n\
            procx -print-schema postgres|mysql|sqlite.\n"
}

fn command_page(command: &Command) -> String {
    format!(
        "{}\n\n{}\n{}\nFlags of every command:\n{}\nFor a driver's flags: procx -help DRIVER.\n",
        usage(command),
        command.summary,
        list(&own_fields(command)),
        list(catalog::fields_of(&catalog::COMMON)),
    )
}

fn list<'a>(fields: impl IntoIterator<Item = &'a Field>) -> String {
    let entry = |field: &Field| {
        let note = match shown_default(field) {
            Some(default) => format!(" Default: {default}."),
            None if field.required => " Required.".into(),
            None => String::new(),
        };
        let doc = wrap(&format!("{}{note}", field.doc), "\n      ", "\n      ");
        format!("  -{}{doc}\n", format!("{} {}", field.flag, field.placeholder).trim_end())
    };
    fields.into_iter().map(entry).collect()
}

pub fn shown_default(field: &Field) -> Option<&str> {
    field.default.as_deref().filter(|default| *default != "false")
}

fn wrap(text: &str, first_break: &str, later_break: &str) -> String {
    let mut wrapped = first_break.to_owned();
    for word in text.split_whitespace() {
        let line = wrapped.rsplit('\n').next().unwrap_or_default();
        if line.chars().count() + word.len() >= WIDTH {
            wrapped += later_break;
        } else if !line.trim().is_empty() {
            wrapped.push(' ');
        }
        wrapped += word;
    }
    wrapped
}
