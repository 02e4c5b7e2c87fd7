//! Finds the setting behind a name. Reading a schema takes time that a one-job run would notice,
//! so each is read only when a name could be in it.

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Mutex, OnceLock},
};

use procx_crds::{
    endpoint::{DRIVERS, Driver},
    flags::{self, Field, Kind, fields},
    settings::LogSettings,
};
use schemars::JsonSchema;

use super::{Command, Group, Second};
use crate::commands;

/// What every command takes.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "read by name while the command line is parsed")]
pub struct GeneralSettings {
    /// The kind of queue.
    #[schemars(extend("x-value" = "NAME"))]
    pub driver: Option<String>,
    /// A YAML or JSON file of settings, by flag name. Variables and flags win over it.
    #[schemars(extend("x-value" = "FILE"))]
    pub config: Option<String>,
    /// Variables, separated by commas, that must be settings of this version. The operator sets it,
    /// so that a worker that is too old stops and does not ignore them.
    #[schemars(extend("x-value" = "LIST"))]
    pub require: Option<String>,
}

pub const COMMON: [Group; 2] = [group::<GeneralSettings>, group::<LogSettings>];

/// The settings that `T` declares.
pub fn group<T: JsonSchema + 'static>() -> &'static [Field] {
    static FIELDS: Mutex<BTreeMap<TypeId, &[Field]>> = Mutex::new(BTreeMap::new());
    FIELDS.lock().unwrap().entry(TypeId::of::<T>()).or_insert_with(|| fields::<T>("").leak())
}

pub fn fields_of(groups: &[Group]) -> impl Iterator<Item = &'static Field> {
    groups.iter().flat_map(|group| group())
}

pub fn driver_fields(driver: &'static Driver) -> &'static [Field] {
    static FIELDS: [OnceLock<Vec<Field>>; DRIVERS.len()] =
        [const { OnceLock::new() }; DRIVERS.len()];
    let index = DRIVERS
        .iter()
        .position(|other| other.name == driver.name)
        .expect("drivers come from DRIVERS");
    FIELDS[index].get_or_init(|| driver.fields())
}

/// Where a setting belongs.
pub enum Place {
    Main,
    /// One setting of a second endpoint, by the endpoint's flag, its number and the setting's flag.
    Second(&'static Second, usize, String),
    /// A second endpoint as `name=value,…`.
    WholeSecond(&'static Second),
    /// It is another command's. Commands share one environment and one config file.
    Elsewhere,
}

pub struct Catalog {
    pub command: &'static Command,
}

impl Catalog {
    pub fn new(command: &'static Command) -> Self {
        Self { command }
    }

    /// The place of `name` among this command's settings, and the kind of its value.
    pub fn find(&self, name: &str) -> Option<(Place, Kind)> {
        if let Some(kind) = driver_flag(name).or_else(|| kind_in(self.own_fields(), name)) {
            return Some((Place::Main, kind));
        }
        self.command.seconds.iter().find_map(|second| {
            if name == second.flag {
                return Some((Place::WholeSecond(second), Kind::Secret));
            }
            let rest = name.strip_prefix(second.flag)?.strip_prefix('-')?;
            let (number, flag) = match second.repeats {
                true => rest
                    .split_once('-')
                    .and_then(|(number, flag)| Some((number.parse().ok()?, flag)))?,
                false => (0, rest),
            };
            Some((Place::Second(second, number, flag.into()), second_flag(second, flag)?))
        })
    }

    /// Like [`Self::find`], among the settings of every command.
    pub fn find_anywhere(&self, name: &str) -> Option<(Place, Kind)> {
        let elsewhere = || commands::all().find_map(|command| Self::new(command).find(name));
        self.find(name).or_else(|| elsewhere().map(|(_, kind)| (Place::Elsewhere, kind)))
    }

    /// Every flag that this command takes.
    pub fn names(&self) -> Vec<&'static str> {
        let fields = self.own_fields().chain(DRIVERS.iter().flat_map(driver_fields));
        let seconds = self.command.seconds.iter().map(|second| second.flag);
        let mut names: Vec<_> = fields.map(|field| field.flag.as_str()).chain(seconds).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn nearest(&self, name: &str) -> Option<&'static str> {
        flags::nearest(name, self.names())
    }

    fn own_fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        fields_of(&COMMON).chain(fields_of(self.command.groups))
    }
}

/// The kind of a setting that may stand inside a second endpoint.
pub fn second_flag(second: &Second, name: &str) -> Option<Kind> {
    (name == "driver")
        .then_some(Kind::Text)
        .or_else(|| driver_flag(name))
        .or_else(|| kind_in(fields_of(second.groups), name))
}

fn driver_flag(name: &str) -> Option<Kind> {
    let family = |text| str::split(text, '-').next();
    let likely = DRIVERS.iter().filter(|driver| family(driver.prefix) == family(name));
    kind_in(likely.flat_map(driver_fields), name)
}

fn kind_in<'a>(fields: impl IntoIterator<Item = &'a Field>, name: &str) -> Option<Kind> {
    fields.into_iter().find(|field| field.flag == name).map(|field| field.kind.clone())
}
