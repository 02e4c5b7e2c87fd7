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
    // A bare / ? or # in a password would make part of it a host or a database, and so reach logs.
    let path = rest.find(['/', '?', '#']).map_or("", |start| &rest[start..]);
    let is_cut_short =
        path.contains('@') && !rest[..rest.len() - path.len()].contains('@') && !path.contains('=');
    if !schemes.contains(&scheme) || is_cut_short {
        return Err(unreadable(prefix, schemes));
    }
    Ok(Some(url))
}

/// Does not repeat the URL or what a parser said of it, since either may hold the password.
pub fn unreadable(prefix: &str, schemes: &[&str]) -> Error {
    let problem = format_args!(
        "is not a valid {}:// URL; punctuation in a password must be percent-encoded, or given by -{prefix}password",
        schemes[0]
    );
    Error::setting(&format!("{prefix}url"), problem)
}
