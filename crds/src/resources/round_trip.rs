//! Resource to variables to worker gives the same settings back. The values come from the field
//! tables, so a new setting is covered without a change here.

use proptest::{collection::vec, option, prelude::*, sample::select};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{
    Endpoint,
    endpoint::DRIVERS,
    flags::{self, Field, Flags, Kind, Variable, VariableValue, fields},
    results::Results,
    settings::{
        EngineSettings, FeedSettings, HandlerSettings, LogSettings, TargetSettings, WireSettings,
    },
};

fn value(kind: &Kind, placeholder: &str) -> BoxedStrategy<Value> {
    let text = |pattern: &'static str| pattern.prop_map(Value::from).boxed();
    match (kind, placeholder) {
        (_, "DURATION") => text("[1-9][0-9]{0,2}(ms|s|m|h|d)"),
        (_, "N/s") => text("[1-9][0-9]{0,3}/[smh]"),
        (Kind::Switch, _) => any::<bool>().prop_map(Value::from).boxed(),
        (Kind::Integer { least, most }, _) => {
            ((*least).max(0)..=(*most).min(i32::MAX.into())).prop_map(Value::from).boxed()
        }
        (Kind::Text | Kind::Secret, _) => text("[ -~é\n]{1,12}"),
        (Kind::Choice(choices), _) => select(choices.clone()).prop_map(Value::from).boxed(),
        // The schema refuses a comma in an item.
        (Kind::List(item), _) if **item == Kind::Text => {
            vec("[ -+.-~]{1,8}", 1..4).prop_map(Value::from).boxed()
        }
        (Kind::List(item), _) => vec(value(item, ""), 1..4).prop_map(Value::from).boxed(),
        // Only a topology is written as JSON.
        (Kind::Json, _) => "[a-z$\",]{1,8}".prop_map(|name| json!({"queues": {name: {}}})).boxed(),
    }
}

fn object(fields: Vec<Field>) -> impl Strategy<Value = Value> {
    let member = |field: Field| {
        let chance = if field.required { 1.0 - f64::EPSILON } else { 0.6 };
        option::weighted(chance, value(&field.kind, &field.placeholder))
            .prop_map(move |value| Some((field.key.clone(), value?)))
    };
    let members: Vec<_> = fields.into_iter().map(member).collect();
    members.prop_map(|members| Value::Object(members.into_iter().flatten().collect()))
}

fn endpoint() -> BoxedStrategy<Value> {
    let blocks = DRIVERS.iter().map(|driver| {
        object(driver.fields()).prop_map(|block| json!({ driver.block: block })).boxed()
    });
    proptest::strategy::Union::new(blocks).boxed()
}

/// The flags that a worker finds behind `PROCX_` and `role`.
fn flags(variables: &[Variable], role: &str) -> Flags {
    let flag = |Variable { name, value }: &Variable| {
        let flag = name.strip_prefix(&flags::variable_name(role))?;
        let text = match value {
            VariableValue::Text(text) => text,
            VariableValue::Secret(secret) => secret.expose(),
        };
        Some((flag.to_ascii_lowercase().replace('_', "-"), text.to_owned()))
    };
    variables.iter().filter_map(flag).collect()
}

fn read<T: DeserializeOwned + JsonSchema>(flags: &Flags) -> T {
    flags::read(&fields::<T>(""), flags).unwrap()
}

fn procx_settings() -> Vec<Field> {
    [
        fields::<HandlerSettings>(""),
        fields::<EngineSettings>(""),
        fields::<WireSettings>(""),
        fields::<LogSettings>(""),
    ]
    .concat()
}

proptest! {
    #[test]
    fn a_procx_reaches_its_worker(
        mut spec in object(procx_settings()),
        source in endpoint(),
        dead_letter in endpoint(),
        result in endpoint(),
    ) {
        spec["image"] = "busybox".into();
        spec["source"] = source;
        spec["deadLetter"] = dead_letter;
        spec["results"] = json!({"to": result, "expires": "3d"});
        let spec: ProcXSpec = serde_json::from_value(spec).unwrap();
        let variables = spec.variables();
        let own = flags(&variables, "");
        prop_assert_eq!(Endpoint::from_flags(&own), Ok(spec.source));
        let dead_letter = Endpoint::from_flags(&flags(&variables, "dead-letter-"));
        prop_assert_eq!(dead_letter.ok(), spec.dead_letter);
        let results = Results::from_flags(&flags(&variables, "result-"), &Flags::new());
        prop_assert_eq!(results.ok(), spec.results);
        prop_assert_eq!(read::<HandlerSettings>(&own), spec.handler);
        prop_assert_eq!(read::<EngineSettings>(&own), spec.engine);
        prop_assert_eq!(read::<WireSettings>(&own), spec.wire);
        prop_assert_eq!(read::<LogSettings>(&own), spec.log);
    }

    #[test]
    fn a_cron_feed_reaches_its_feeder(
        mut spec in object(fields::<FeedSettings>("")),
        target in endpoint(),
    ) {
        spec["target"] = target;
        let spec: CronFeedSpec = serde_json::from_value(spec).unwrap();
        let own = flags(&spec.variables(), "");
        prop_assert_eq!(Endpoint::from_flags(&own), Ok(spec.target));
        prop_assert_eq!(read::<FeedSettings>(&own), spec.feed);
    }

    #[test]
    fn a_fan_out_reaches_its_worker(
        source in endpoint(),
        mut targets in vec(endpoint(), 1..4),
    ) {
        targets[0]["maxLength"] = 500.into();
        let spec = json!({"source": source, "targets": targets});
        let spec: FanOutSpec = serde_json::from_value(spec).unwrap();
        let variables = spec.variables();
        for (index, target) in spec.targets.into_iter().enumerate() {
            let own = flags(&variables, &format!("to-{index}-"));
            prop_assert_eq!(Endpoint::from_flags(&own), Ok(target.endpoint));
            prop_assert_eq!(read::<TargetSettings>(&own), target.settings);
        }
    }
}

#[test]
fn definitions_fit_the_annotation_that_kubectl_apply_keeps() {
    for definition in definitions() {
        assert!(definition.to_string().len() < 240 << 10, "{}", definition["metadata"]["name"]);
    }
}
