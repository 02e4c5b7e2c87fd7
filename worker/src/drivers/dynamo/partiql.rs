//! The user's PartiQL. A key is always bound, never written into it.

use std::fmt;

use aws_sdk_dynamodb::types::AttributeValue;
use base64::prelude::{BASE64_STANDARD, Engine};
use procx_crds::endpoint::statement::{Statement, Syntax, TokenKind};

use crate::{Error, Result, drivers::database::rows::KEY};

fn parse(flag: &str, text: &str) -> Result<Statement> {
    let statement = Statement::parse(text, Syntax::Standard);
    if statement.parameters() > 0 {
        return Err(Error::setting(
            flag,
            format_args!("has a ?, but nothing to put there; the key is '{KEY}'"),
        ));
    }
    let table = statement
        .find(0, &["FROM", "UPDATE", "INTO"])
        .map_or(&[][..], |at| &statement.tokens[at + 1..]);
    if let [first, dash, ..] = table
        && first.kind == TokenKind::Word
        && dash.is("-")
    {
        let rest = table[1..].iter().take_while(|token| token.gap.is_empty());
        let name = rest.fold(first.text.clone(), |name, token| name + &token.text);
        return Err(Error::setting(
            flag,
            format_args!("a table name with a hyphen needs double quotes: \"{name}\""),
        ));
    }
    Ok(statement)
}

#[derive(Clone)]
pub struct Select {
    pub flag: &'static str,
    statement: Statement,
}

impl Select {
    pub fn read(flag: &'static str, text: &str) -> Result<Self> {
        let statement = parse(flag, text)?;
        if text.contains(KEY) || !statement.begins_with(&["SELECT"]) {
            return Err(Error::setting(flag, format_args!("must be a SELECT, without {KEY}")));
        }
        Ok(Self { flag, statement })
    }

    /// Where the dot of `FROM table.index` is.
    fn index(&self) -> Option<usize> {
        let dot = self.statement.find(0, &["FROM"])? + 2;
        (dot + 1 < self.statement.tokens.len() && self.statement.tokens[dot].is(".")).then_some(dot)
    }

    pub fn uses_index(&self) -> bool {
        self.index().is_some()
    }

    /// The same items in any order, from the table rather than an index.
    pub fn on_the_table(&self) -> Self {
        let mut statement = self.statement.clone();
        if let Some(dot) = self.index() {
            statement.cut(dot..dot + 2);
        }
        if let Some(order) = statement.find(0, &["ORDER"]) {
            statement.tokens.truncate(order);
        }
        Self { statement, ..*self }
    }

    /// Only the items whose `attribute` is one of `count` parameters.
    pub fn among(&self, attribute: &str, count: usize) -> Self {
        let mut head = self.statement.clone();
        let condition = head.find(0, &["WHERE"]).map(|at| {
            let condition = head.cut(at + 1..head.tokens.len());
            head.tokens.pop();
            format!(" AND ({condition})")
        });
        let marks = vec!["?"; count].join(", ");
        let text =
            format!("{head} WHERE \"{attribute}\" IN [{marks}]{}", condition.unwrap_or_default());
        Self { statement: Statement::parse(&text, Syntax::Standard), ..*self }
    }
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statement.fmt(f)
    }
}

/// A statement in which each string that holds `{{key}}` has become a parameter.
pub struct Template {
    pub flag: &'static str,
    statement: Statement,
    strings: Vec<String>,
}

impl Template {
    pub fn read(flag: &'static str, text: &str, keyed: bool) -> Result<Self> {
        if text.contains(KEY) && !keyed {
            return Err(Error::setting(
                flag,
                format_args!("has {KEY}, which needs -aws-dynamo-key-path"),
            ));
        }
        let mut statement = parse(flag, text)?;
        let (mut strings, mut at) = (Vec::new(), 0);
        while at < statement.tokens.len() {
            let bare: String =
                statement.tokens[at..].iter().take(5).map(|token| token.text.as_str()).collect();
            let token = &statement.tokens[at];
            if bare == KEY {
                statement.cut(at + 1..at + 5);
                strings.push(bare);
                statement.tokens[at].text = "?".into();
            } else if token.text.contains(KEY) {
                let inside = token.text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
                let problem =
                    || Error::setting(flag, format_args!("{KEY} belongs in single quotes or none"));
                strings.push(inside.ok_or_else(problem)?.replace("''", "'"));
                statement.tokens[at].text = "?".into();
            }
            at += 1;
        }
        Ok(Self { flag, statement, strings })
    }

    /// A key that stands alone keeps its type. Within other text it is text.
    pub fn values(&self, key: &AttributeValue) -> Option<Vec<AttributeValue>> {
        let text = match key {
            AttributeValue::S(text) | AttributeValue::N(text) => text.clone(),
            other => other.as_b().map(|blob| BASE64_STANDARD.encode(blob)).unwrap_or_default(),
        };
        let value = |string: &String| match string.as_str() {
            KEY => key.clone(),
            _ => AttributeValue::S(string.replace(KEY, &text)),
        };
        (!self.strings.is_empty()).then(|| self.strings.iter().map(value).collect())
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statement.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WORDS: &str =
        r#"( ?(FROM|WHERE|ORDER BY|t|"t"|\{\{key\}\}|'a\{\{key\}\}'|[-.'"(){}?]|--\n)){0,7}"#;

    proptest! {
        #[test]
        fn any_select_is_refused_or_can_be_narrowed(rest in WORDS) {
            if let Ok(select) = Select::read("query", &format!("SELECT * FROM t WHERE a = 1 {rest}")) {
                let narrowed = select.on_the_table().among("id", 2).to_string();
                prop_assert!(narrowed.contains(r#"WHERE "id" IN [?, ?] AND ("#), "{narrowed}");
            }
        }

        #[test]
        fn a_key_is_bound_once_for_each_mark(rest in WORDS) {
            if let Ok(template) = Template::read("query", &format!("DELETE {rest}"), true) {
                let marks = template.statement.tokens.iter().filter(|token| token.text == "?");
                let values = template.values(&AttributeValue::S("it's".into()));
                prop_assert_eq!(marks.count(), values.unwrap_or_default().len());
            }
        }
    }
}
