//! Just enough reading of a user's query to tell its code from its strings and comments.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Postgres,
    Mysql,
    /// CQL and PartiQL.
    Standard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a bare name or a number.
    Word,
    /// A string, with its quotes.
    Text,
    QuotedName,
    /// `$1` or `?`.
    Parameter,
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub text: String,
    /// The space and comments before it.
    pub gap: String,
    /// How many parentheses are open around it.
    pub depth: usize,
}

impl Token {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }
}

/// A query as tokens. It prints as it was written, less a final semicolon or comment.
#[derive(Clone, Debug, Default)]
pub struct Statement {
    pub tokens: Vec<Token>,
}

impl Statement {
    pub fn parse(query: &str, syntax: Syntax) -> Self {
        let (mut tokens, mut depth) = (Vec::new(), 0_usize);
        let mut rest = query.trim_start_matches('\u{feff}');
        loop {
            let (gap, code) = rest.split_at(gap_length(rest, syntax));
            if code.is_empty() {
                break;
            }
            let (kind, length) = first_token(code, syntax);
            let text = &code[..length];
            depth = depth.saturating_sub(usize::from(text == ")"));
            tokens.push(Token { kind, text: text.into(), gap: gap.into(), depth });
            depth += usize::from(text == "(");
            rest = &code[length..];
        }
        while tokens.pop_if(|token| token.is(";")).is_some() {}
        Self { tokens }
    }

    pub fn begins_with(&self, words: &[&str]) -> bool {
        self.tokens.first().is_some_and(|first| first.is_any(words))
    }

    /// Whether it visibly changes data, as `UPDATE … RETURNING` does.
    pub fn writes(&self) -> bool {
        self.begins_with(&["UPDATE", "DELETE", "CALL"])
            || self.tokens.iter().any(|token| token.depth < 2 && token.is("RETURNING"))
                && self.tokens.iter().any(|token| token.is_any(&["UPDATE", "DELETE", "INSERT"]))
    }

    /// How many parameters it needs.
    pub fn parameters(&self) -> usize {
        let marks = self.tokens.iter().filter(|token| token.kind == TokenKind::Parameter);
        marks.fold(0, |count, mark| mark.text[1..].parse().map_or(count + 1, |n| count.max(n)))
    }

    /// Where one of `words` first appears outside all parentheses, from the token `start` on.
    pub fn find(&self, start: usize, words: &[&str]) -> Option<usize> {
        (start..self.tokens.len())
            .find(|&index| self.tokens[index].depth == 0 && self.tokens[index].is_any(words))
    }

    /// Cuts off a closing `LIMIT` with a plain number, and returns the number.
    pub fn take_limit(&mut self) -> Option<usize> {
        let at = self.find(0, &["LIMIT"]).filter(|_| self.find(0, &["OFFSET"]).is_none())?;
        let limit = self.tokens.get(at + 1)?.text.parse().ok()?;
        let closes =
            self.tokens.get(at + 2).is_none_or(|next| next.is_any(&["FOR", "LOCK", "ALLOW"]));
        closes.then(|| self.cut(at..at + 2)).map(|_| limit)
    }

    /// Cuts off a closing clause such as `FOR UPDATE SKIP LOCKED`, and returns it.
    pub fn take_lock(&mut self) -> Self {
        let Some(start) = self.locks().find(|&index| self.tokens[index].depth == 0) else {
            return Self::default();
        };
        self.cut(
            start..self.find(start, &["LIMIT", "OFFSET", "FETCH"]).unwrap_or(self.tokens.len()),
        )
    }

    /// Where its locking clauses begin.
    pub fn locks(&self) -> impl Iterator<Item = usize> {
        self.tokens.windows(2).enumerate().filter_map(|(index, pair)| {
            let locks = pair[0].is("FOR") && pair[1].is_any(&["UPDATE", "SHARE", "NO", "KEY"])
                || pair[0].is("LOCK") && pair[1].is("IN");
            locks.then_some(index)
        })
    }

    pub fn cut(&mut self, range: Range<usize>) -> Self {
        Self { tokens: self.tokens.drain(range).collect() }
    }
}

impl std::fmt::Display for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tokens.iter().try_for_each(|token| write!(f, "{}{}", token.gap, token.text))
    }
}

fn gap_length(query: &str, syntax: Syntax) -> usize {
    let mut rest = query.trim_start();
    loop {
        let is_line_comment = match (syntax, rest.strip_prefix("--")) {
            (Syntax::Mysql, Some(after)) => after.chars().next().is_none_or(char::is_whitespace),
            (Syntax::Mysql, None) => rest.starts_with('#'),
            (_, after) => after.is_some(),
        };
        let length = if is_line_comment {
            rest.find(['\n', '\r']).unwrap_or(rest.len())
        } else if rest.starts_with("/*") {
            block_comment_length(rest.as_bytes(), syntax == Syntax::Postgres)
        } else {
            return query.len() - rest.len();
        };
        rest = rest[length..].trim_start();
    }
}

fn block_comment_length(code: &[u8], nests: bool) -> usize {
    let (mut at, mut open) = (2, 1);
    while open > 0 && at < code.len() {
        (at, open) = match &code[at..] {
            [b'*', b'/', ..] => (at + 2, open - 1),
            [b'/', b'*', ..] if nests => (at + 2, open + 1),
            _ => (at + 1, open),
        };
    }
    at
}

fn first_token(code: &str, syntax: Syntax) -> (TokenKind, usize) {
    let in_name = |c: char| c.is_alphanumeric() || c == '_' || !c.is_ascii();
    let run = |start: usize, test: &dyn Fn(char) -> bool| {
        code[start..].find(|c| !test(c)).map_or(code.len(), |length| start + length)
    };
    match (code.as_bytes(), syntax) {
        ([b'\'' | b'"', ..], Syntax::Mysql) => (TokenKind::Text, quoted_length(code, true)),
        ([b'\'', ..], _) => (TokenKind::Text, quoted_length(code, false)),
        ([b'e' | b'E', b'\'', ..], Syntax::Postgres) => {
            (TokenKind::Text, 1 + quoted_length(&code[1..], true))
        }
        ([b'"', ..], _) | ([b'`', ..], Syntax::Mysql) => {
            (TokenKind::QuotedName, quoted_length(code, false))
        }
        ([b'?', ..], Syntax::Mysql | Syntax::Standard) => (TokenKind::Parameter, 1),
        ([b'$', b'0'..=b'9', ..], Syntax::Postgres) => {
            (TokenKind::Parameter, run(1, &|c| c.is_ascii_digit()))
        }
        ([b'$', ..], Syntax::Postgres | Syntax::Standard)
            if code[run(1, &in_name)..].starts_with('$') =>
        {
            let (tag, rest) = code.split_at(run(1, &in_name) + 1);
            (TokenKind::Text, rest.find(tag).map_or(code.len(), |length| length + 2 * tag.len()))
        }
        _ if code.starts_with(in_name) => (TokenKind::Word, run(0, &|c| in_name(c) || c == '$')),
        _ => (TokenKind::Symbol, 1),
    }
}

/// The length of the quoted text that `code` begins with, in which a doubled quote is a quote.
fn quoted_length(code: &str, backslash_escapes: bool) -> usize {
    let (code, mut at) = (code.as_bytes(), 1);
    while at < code.len() {
        match code[at] {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != code[0] => at += 1,
            _ if code.get(at + 1) == Some(&code[0]) => at += 2,
            _ => return at + 1,
        }
    }
    code.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn counts_only_real_parameters() {
        let postgres =
            r#"SELECT '$3', E'\'$4', $x$ $5 $x$, "$6", a$7 /* /* $8 */ $9 */, j ? $2 -- $10"#;
        assert_eq!(Statement::parse(postgres, Syntax::Postgres).parameters(), 2);
        let mysql = "SELECT '\\'?', \"?\", `?`, 1--? # ?\n, ? -- ?";
        assert_eq!(Statement::parse(mysql, Syntax::Mysql).parameters(), 2);
    }

    #[test]
    fn parts_with_its_limit_and_lock() {
        let cases = [
            ("SELECT a FROM t LIMIT 5;", Some(5), "", "SELECT a FROM t"),
            ("SELECT a FROM t limit 1 FOR UPDATE", Some(1), " FOR UPDATE", "SELECT a FROM t"),
            ("SELECT a FROM t FOR SHARE LIMIT 2 -- x", Some(2), " FOR SHARE", "SELECT a FROM t"),
            ("SELECT (SELECT 1 LIMIT 1)", None, "", "SELECT (SELECT 1 LIMIT 1)"),
            ("SELECT a FROM t LIMIT 1, 2", None, "", "SELECT a FROM t LIMIT 1, 2"),
            ("SELECT a FROM t OFFSET 1 LIMIT 2", None, "", "SELECT a FROM t OFFSET 1 LIMIT 2"),
        ];
        for (query, limit, lock, rest) in cases {
            let mut statement = Statement::parse(query, Syntax::Postgres);
            assert_eq!(statement.take_limit(), limit, "{query}");
            assert_eq!(statement.take_lock().to_string(), lock, "{query}");
            assert_eq!(statement.to_string(), rest);
        }
    }

    proptest! {
        #[test]
        fn prints_what_it_read(query in r#"[aE1é$'"`\\/*#?() \n-]{0,24}"#) {
            for syntax in [Syntax::Postgres, Syntax::Mysql, Syntax::Standard] {
                prop_assert!(query.starts_with(&Statement::parse(&query, syntax).to_string()));
            }
        }
    }
}
