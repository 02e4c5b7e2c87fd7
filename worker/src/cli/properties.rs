//! What holds for any command line and any config file.

use std::{ffi::OsString, io::Write};

use procx_crds::endpoint::DRIVERS;
use proptest::{prelude::*, sample::select};

use super::{
    Invocation,
    catalog::Catalog,
    parse::{Parsed, parse},
};
use crate::{ErrorKind, Result, commands::work::COMMAND, handlers::Environment};

fn read(arguments: &[impl AsRef<str>]) -> Result<Invocation> {
    let arguments: Vec<OsString> = arguments.iter().map(|word| word.as_ref().into()).collect();
    match parse(&COMMAND, &arguments, Environment::new())? {
        Parsed::Run(invocation) => Ok(*invocation),
        Parsed::Question(..) => unreachable!("these tests ask no question"),
    }
}

fn read_config(text: &str) -> Result<Invocation> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    read(&["-config", file.path().to_str().unwrap()])
}

fn any_flag() -> impl Strategy<Value = String> {
    let mut names = Catalog::new(&COMMAND).names();
    names.retain(|name| *name != "config");
    (select(names), "[0-9a-z=,\"{}. é-]{0,6}").prop_map(|(name, value)| format!("-{name}={value}"))
}

proptest! {
    #[test]
    fn a_value_is_the_same_in_every_form(value in r#"[a0-9 ,"'=#:\\\n\r\té-]{1,8}"#) {
        let quoted = serde_json::to_string(&value).unwrap();
        for invocation in [
            read(&["-redis-key", &value]),
            read(&[format!("--redis-key={value}")]),
            read_config(&format!("redis:\n  key: {quoted}\n")),
        ] {
            prop_assert_eq!(&invocation.unwrap().flags["redis-key"], &value);
        }
        let pairs = format!("redis-db=1,\"redis-key={}\"", value.replace('"', "\"\""));
        let invocation = read(&["-dead-letter", &pairs]).unwrap();
        prop_assert_eq!(&invocation.second_flags("dead-letter").unwrap()["redis-key"], &value);
    }

    #[test]
    fn any_flags_are_read_or_refused_as_settings(
        driver in select(DRIVERS.iter().map(|driver| driver.name).collect::<Vec<_>>()),
        mut flags in prop::collection::vec(any_flag(), 0..4),
    ) {
        flags.insert(0, format!("-driver={driver}"));
        let outcome = read(&flags).and_then(|invocation| {
            invocation.context()?;
            invocation.endpoint()?;
            invocation.second("dead-letter")
        });
        prop_assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::Settings));
    }

    #[test]
    fn no_error_about_a_config_file_quotes_a_password(
        before in r#"[\[{"'*&!|> -]{0,2}"#,
        after in r#"[\]}"':,#\n -]{0,3}"#,
    ) {
        if let Err(error) = read_config(&format!("redis-password: {before}hunter2{after}\n")) {
            prop_assert_eq!(error.kind(), ErrorKind::Settings);
            prop_assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
