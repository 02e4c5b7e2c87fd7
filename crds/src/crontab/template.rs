//! Message templates, in Go's syntax with sqsjfr's fields and functions.

use std::{collections::BTreeMap, io};

use gtmpl_ng::{Context, Func, FuncError, Limits, Value, funcs};

use super::{LARGEST_MESSAGE, go_json};

/// For one message. The operator renders every entry too, and must not be held up by a template.
const MOST_ITERATIONS: usize = 10_000;

pub struct Template(gtmpl_ng::Template);

/// What a template, or the default message, is made from.
#[derive(serde::Serialize)]
pub struct Invocation<'a> {
    pub command: &'a str,
    pub invoked_at: i64,
    pub entry_id: u64,
    pub envs: &'a BTreeMap<String, String>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::with_functions(text, env, must_env)
    }

    /// For checking a template away from the process that will use it: every variable is `0`,
    /// which is JSON with or without quotes.
    pub fn parse_for_trial(text: &str) -> Result<Self, String> {
        let zero = |_: &[Value]| Ok("0".into());
        Self::with_functions(text, zero, zero)
    }

    fn with_functions(text: &str, env: Func, must_env: Func) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err("is empty".into());
        }
        let mut template = gtmpl_ng::Template::with_name("message");
        template.limits = Limits::DEFAULT
            .with_output_bytes(LARGEST_MESSAGE)
            .with_total_iterations(MOST_ITERATIONS);
        template.add_funcs(&[
            ("env", env),
            ("must_env", must_env),
            ("json_escape", json_escape),
            ("print", |values| funcs::print(&maps_as_json(values))),
            ("printf", |values| funcs::printf(&maps_as_json(values))),
            ("println", |values| funcs::println(&maps_as_json(values))),
        ]);
        template.parse(text).map_err(|error| error.to_string())?;
        Ok(Self(template))
    }

    /// The JSON object that the template gives, with its keys sorted.
    pub(super) fn render(&self, invocation: &Invocation) -> Result<serde_json::Value, String> {
        let variables = invocation.envs.iter().map(|(name, value)| (name.clone(), value.into()));
        let variables = Value::Map(variables.collect());
        let as_map = variables.to_string();
        let fields = [
            ("Command", invocation.command.into()),
            ("InvokedAt", invocation.invoked_at.into()),
            ("EntryID", invocation.entry_id.into()),
            ("Env", variables),
        ];
        let fields = Value::Object(fields.map(|(name, value)| (name.into(), value)).into());
        let mut output = Output::default();
        self.0.execute(&mut output, &Context::from(fields)).map_err(|error| {
            // The library goes on to print the variables, which may be credentials.
            let text = error.to_string();
            text.split(" in map[").flat_map(str::lines).next().unwrap_or_default().to_owned()
        })?;
        for start in output.maps.into_iter().rev() {
            if output.bytes[start..].starts_with(as_map.as_bytes()) {
                let json = go_json::to_string(invocation.envs, false);
                output.bytes.splice(start..start + as_map.len(), json.into_bytes());
            }
        }
        match serde_json::from_slice(&output.bytes) {
            Ok(mut object @ serde_json::Value::Object(_)) => {
                object.sort_all_objects();
                Ok(object)
            }
            Ok(_) => Err("the template must give a JSON object".into()),
            Err(error) => {
                Err(format!("the template does not give JSON ({error}); is json_escape missing?"))
            }
        }
    }
}

/// Notes where the library prints a map, which it does as `map[name:value]`: `.Env` must be JSON.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    maps: Vec<usize>,
}

impl io::Write for Output {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if piece == b"map[" {
            self.maps.push(self.bytes.len());
        }
        self.bytes.write(piece)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The first of the named variables that is not empty, else the last argument itself.
fn env(arguments: &[Value]) -> Result<Value, FuncError> {
    let mut values = arguments.iter().filter_map(|name| std::env::var(name.to_string()).ok());
    let found = values.find(|value| !value.is_empty()).map(Value::String);
    found.or_else(|| arguments.last().cloned()).ok_or(FuncError::AtLeastXArgs("env".into(), 1))
}

fn must_env(arguments: &[Value]) -> Result<Value, FuncError> {
    let [name] = arguments else { return Err(FuncError::ExactlyXArgs("must_env".into(), 1)) };
    let unset = |_| FuncError::Generic(format!("the variable {name} is not set"));
    std::env::var(name.to_string()).map(Value::String).map_err(unset)
}

fn json_escape(arguments: &[Value]) -> Result<Value, FuncError> {
    let [value] = &maps_as_json(arguments)[..] else {
        return Err(FuncError::ExactlyXArgs("json_escape".into(), 1));
    };
    let quoted = go_json::to_string(&value.to_string(), false);
    Ok(quoted[1..quoted.len() - 1].into())
}

/// As text, `.Env` is a JSON object.
fn maps_as_json(values: &[Value]) -> Vec<Value> {
    let convert = |value: &Value| match value {
        Value::Map(variables) => {
            let texts = variables.iter().map(|(name, value)| (name, value.to_string()));
            go_json::to_string(&texts.collect::<BTreeMap<_, _>>(), false).into()
        }
        other => other.clone(),
    };
    values.iter().map(convert).collect()
}
