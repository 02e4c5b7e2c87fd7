//! The message that an entry gives at a tick.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Crontab, Entry, LineError, Template, go_json, template::Invocation};

/// The largest message, in bytes.
pub const LARGEST_MESSAGE: usize = 1 << 20;

/// How entries and their messages are told apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Entries count from 1, and a message is known by its body and time.
    Numbered,
    /// As sqsjfr really sends: every entry is 0, and there is one group.
    Sqsjfr,
    /// Entries have their content ids, and a message is known by this name, its entry and its time.
    /// So feeders agree though they hold different parts or versions of a crontab.
    Named(String),
}

pub struct MessageFormat {
    pub identity: Identity,
    /// Without one the message is sqsjfr's default.
    pub template: Option<Template>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedMessage {
    pub body: String,
    pub group: String,
    pub deduplication_id: String,
}

impl MessageFormat {
    pub fn entry_id(&self, entry: &Entry) -> u64 {
        match self.identity {
            Identity::Numbered => entry.number,
            Identity::Sqsjfr => 0,
            Identity::Named(_) => entry.content_id,
        }
    }

    pub fn message(
        &self,
        crontab: &Crontab,
        entry: &Entry,
        tick: Timestamp,
    ) -> Result<FeedMessage, LineError> {
        let blame = |problem: &str| LineError { line: entry.line, problem: problem.into() };
        let is_exact = self.identity == Identity::Sqsjfr;
        if is_exact && entry.names_zone {
            return Err(blame("sqsjfr ignores CRON_TZ, so it would send at other times"));
        }
        let (time, entry_id) = (tick.as_second(), self.entry_id(entry));
        let invocation = Invocation {
            command: &[entry.command.as_str(), if is_exact { &entry.trailing_space } else { "" }]
                .concat(),
            invoked_at: time,
            entry_id,
            envs: &crontab.variables,
        };
        let body = match &self.template {
            Some(template) => go_json::to_string(
                &template.render(&invocation).map_err(|why| blame(&why))?,
                is_exact,
            ),
            None => go_json::to_string(&invocation, is_exact),
        };
        if body.len() > LARGEST_MESSAGE {
            return Err(blame("its message is larger than the limit of 1 MiB"));
        }
        let digest = match &self.identity {
            Identity::Named(name) => Sha256::digest(format!("{name}\n{entry_id}\n{time}")),
            _ => Sha256::digest(format!("{body}{time}")),
        };
        let group = if is_exact { "sqsjfr".into() } else { format!("cron-{}", entry.content_id) };
        Ok(FeedMessage { body, group, deduplication_id: hex::encode(digest) })
    }

    /// Finds the first entry that gives no message.
    pub fn check(&self, crontab: &Crontab, now: Timestamp) -> Result<(), LineError> {
        crontab.entries.iter().try_for_each(|entry| self.message(crontab, entry, now).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn messages(
        identity: Identity,
        template: Option<&str>,
        crontab: &str,
    ) -> Result<Vec<FeedMessage>, LineError> {
        let template = template.map(|text| Template::parse(text).unwrap());
        let format = MessageFormat { identity, template };
        let crontab = Crontab::parse(crontab, &TimeZone::UTC).unwrap();
        let tick = Timestamp::from_second(1_602_646_620).unwrap();
        crontab.entries.iter().map(|entry| format.message(&crontab, entry, tick)).collect()
    }

    fn body(template: &str, crontab: &str) -> Result<String, String> {
        let messages = messages(Identity::Numbered, Some(template), crontab);
        messages.map(|mut all| all.remove(0).body).map_err(|error| error.to_string())
    }

    #[test]
    fn gives_the_ids_that_sqsjfr_gives() {
        for (crontab, id) in [
            (
                "RUNNER=/usr/local/bin/job-runner\n* * * * * $RUNNER -- date",
                "7b3e8660181b78a2de4fe518655030d344031000f725cf13b1d6f9033a5c4772",
            ),
            (
                "* * * * * a && b > c",
                "3df1d97d3429d838e4dbd611a6f6fc5678ff31a3405dec0a30cd71326de374a3",
            ),
        ] {
            let message = messages(Identity::Sqsjfr, None, crontab).unwrap().remove(0);
            assert_eq!((&*message.deduplication_id, &*message.group), (id, "sqsjfr"));
        }
    }

    #[test]
    fn equal_lines_are_separate_jobs_in_separate_groups() {
        let both = messages(Identity::Numbered, None, "@daily a\n@daily a").unwrap();
        assert_eq!(
            both[1].body,
            r#"{"command":"a","invoked_at":1602646620,"entry_id":2,"envs":{}}"#
        );
        assert!(both[0].group != both[1].group);
        assert!(both[0].deduplication_id != both[1].deduplication_id);
    }

    #[test]
    fn a_named_feed_keeps_its_ids_through_other_edits() {
        let id = |name: &str, crontab| {
            let mut all = messages(Identity::Named(name.into()), None, crontab).unwrap();
            all.pop().unwrap().deduplication_id
        };
        assert_eq!(id("a", "@daily run"), id("a", "V=1\n@hourly new\n@daily run"));
        assert_ne!(id("a", "@daily run"), id("b", "@daily run"));
    }

    #[test]
    fn the_variables_print_as_json_and_a_command_stays_text() {
        let template =
            r#"{"e": {{ .Env }}, "c": "{{ .Command | json_escape }}", "m": "{{ .Env.B }}"}"#;
        assert_eq!(
            body(template, "A='\"1\"'\n@daily say \"{{ .Env }}\"").unwrap(),
            r#"{"c":"say \"{{ .Env }}\"","e":{"A":"\"1\""},"m":"\u003cno value\u003e"}"#
        );
        assert_eq!(
            body(template, "@daily map[] x").unwrap(),
            r#"{"c":"map[] x","e":{},"m":"\u003cno value\u003e"}"#
        );
    }

    #[test]
    fn functions_see_the_variables_as_json_too() {
        let template = r#"{"a": {{ print .Env }}, "b": {{ printf "%q" .Env }}, "c": "{{ json_escape .Env }}"}"#;
        assert_eq!(
            body(template, "A=1\n@daily a").unwrap(),
            r#"{"a":{"A":"1"},"b":"{\"A\":\"1\"}","c":"{\"A\":\"1\"}"}"#
        );
    }

    #[test]
    fn env_falls_back_to_its_last_argument() {
        let template =
            r#"{"a": "{{ env `PROCX_UNSET` `x` }}", "b": {{ if env `PATH` `` }}1{{ end }}}"#;
        assert_eq!(body(template, "@daily a").unwrap(), r#"{"a":"x","b":1}"#);
    }

    #[test]
    fn only_the_exact_mode_rounds_numbers_and_keeps_trailing_space() {
        let template = r#"{"c":"{{ .Command }}","n":[9007199254740993,2.0,1e21,1e-7]}"#;
        let exact = messages(Identity::Sqsjfr, Some(template), "@daily a ").unwrap();
        assert_eq!(exact[0].body, r#"{"c":"a ","n":[9007199254740992,2,1e+21,1e-7]}"#);
        let plain = body(template, "@daily a ").unwrap();
        assert_eq!(plain, r#"{"c":"a","n":[9007199254740993,2,1e+21,1e-7]}"#);
    }

    proptest::proptest! {
        #[test]
        fn any_command_and_value_come_back_from_the_message(command in r"x\PC*x", value: String) {
            let crontab = format!("V={}\n@daily {command}", serde_json::json!(value));
            let template = r#"{"command": "{{ .Command | json_escape }}", "envs": {{ .Env }}}"#;
            for template in [None, Some(template)] {
                let message = messages(Identity::Numbered, template, &crontab).unwrap().remove(0);
                let body: serde_json::Value = serde_json::from_str(&message.body).unwrap();
                proptest::prop_assert_eq!(&body["command"], &command);
                proptest::prop_assert_eq!(&body["envs"]["V"], &value);
            }
        }
    }

    #[test]
    fn errors_name_the_line_and_no_value() {
        for (template, problem) in [
            (r#"{"c": "{{ printf "%01000000d" 1 }}{{ printf "%0100000d" 1 }}"}"#, "1048576 bytes"),
            (r#"{"c": "{{ .Command }}"}"#, "json_escape"),
            ("{{ range 200 }}{{ range 200 }}{{ end }}{{ end }}{}", "10000"),
            ("[{{ .EntryID }}]", "a JSON object"),
            ("{{ .Comand }}", "Comand"),
            ("{{ must_env `PROCX_UNSET` }}", "PROCX_UNSET is not set"),
        ] {
            let error = body(template, "PASSWORD=hunter2\n@daily say \"hi\"").unwrap_err();
            assert!(error.starts_with("line 2: ") && error.contains(problem), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
