use procx_crds::endpoint::DatabaseServer;

use crate::{Error, Result};

/// The connection URL, if one is given. It begins with one of `schemes`.
pub fn given<'a>(
    server: &'a DatabaseServer,
    prefix: &str,
    schemes: &[&str],
) -> Result<Option<&'a str>> {
    let Some(url) = server.url.as_ref().map(|url| url.expose().trim()) else { return Ok(None) };
    if server.host.is_some() {
        return Err(Error::setting(
            &format!("{prefix}url"),
            format_args!("cannot go with -{prefix}host"),
        ));
    }
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    if !schemes.contains(&scheme) || is_cut_short(rest) {
        return Err(unreadable(prefix, schemes));
    }
    Ok(Some(url))
}

/// A bare / ? or # in a password would make part of it a host or a database, and so reach logs. The
/// sign is an @ behind the host, other than in an option's value after a whole `user:password@`.
fn is_cut_short(url: &str) -> bool {
    let (authority, rest) = url.split_at(url.find(['/', '?', '#']).unwrap_or(url.len()));
    rest.split_once('@').is_some_and(|(before, _)| {
        let in_option = before.split_once('?').is_some_and(|(_, options)| options.contains('='));
        !(in_option && authority.contains('@'))
    })
}

/// Does not repeat the URL or what a parser said of it, since either may hold the password.
pub fn unreadable(prefix: &str, schemes: &[&str]) -> Error {
    let problem = format_args!(
        "is not a valid {}:// URL; punctuation in a password must be percent-encoded, or given by -{prefix}password",
        schemes[0]
    );
    Error::setting(&format!("{prefix}url"), problem)
}
