//! What PostgreSQL and MySQL have in common when they are opened.

use std::sync::Arc;

use procx_crds::endpoint::{ClaimScope, DatabaseServer, Queries, SslMode, statement::Syntax};

use super::{
    Dialect, Pool,
    claims::SqlClaims,
    managed::{self, Wakeups},
    table::SqlTable,
};
use crate::{
    Error, Result,
    drivers::{
        Context,
        database::{claims::Claims, queries::QuerySet, rows},
    },
    queue::{Abilities, Queue},
};

const TESTED: &str = "PostgreSQL 18 and MySQL 9";
pub const WITHOUT_KEY: &Abilities =
    &rows::abilities("postgres, mysql (queries without a key)", false, TESTED);
pub const SELF_CLAIMING: &Abilities = &Abilities {
    durable: false,
    ..rows::abilities("postgres, mysql (self-claiming queries)", false, TESTED)
};

/// What decides a driver's way of working.
pub struct Modes<'a> {
    pub prefix: &'static str,
    /// Those of the managed table first, and then those of queries with a key.
    pub abilities: &'static [&'static Abilities],
    pub queue: &'a Option<String>,
    pub queries: &'a Queries,
    pub claims: &'a ClaimScope,
}

pub fn open(
    pool: Pool,
    modes: Modes,
    wakeups: Wakeups,
    context: &Context,
) -> Result<Arc<dyn Queue>> {
    let Modes { prefix, abilities, queue, queries, claims } = modes;
    let flag = format!("{prefix}queue");
    match queue {
        Some(_) if *queries != Queries::default() => {
            Err(Error::setting(&flag, "names a managed queue, which takes no queries"))
        }
        Some(name) => managed::open(pool, (&flag, name), wakeups, abilities[0], context),
        None if queries.retrieve_query.is_none() => {
            Err(Error::setting(&flag, format_args!("is required, or else -{prefix}retrieve-query")))
        }
        None => {
            let syntax =
                if pool.dialect == Dialect::Mysql { Syntax::Mysql } else { Syntax::Postgres };
            let queries = QuerySet::read(queries, prefix, syntax)?;
            let (pool, scope) = (Arc::new(pool), queries.scope(claims.claim_scope.as_deref()));
            let (shared, abilities): (Option<Box<dyn Claims>>, _) = match queries.keyed {
                _ if queries.retrieve.statement.writes() => (None, SELF_CLAIMING),
                true => {
                    (Some(Box::new(SqlClaims::new(pool.clone(), &scope, context))), abilities[1])
                }
                false => (None, WITHOUT_KEY),
            };
            Ok(rows::open(SqlTable::new(pool, queries), shared, abilities))
        }
    }
}

/// The mode that the flags ask for, if any. Certificates are never given in vain.
pub fn ssl_mode(mode: Option<SslMode>, has_authority: bool, has_identity: bool) -> Option<SslMode> {
    match mode {
        Some(SslMode::Require) if has_authority => Some(SslMode::VerifyCa),
        None if has_authority || has_identity => Some(SslMode::VerifyFull),
        mode => mode,
    }
}

/// Whether the URL has its own file of authorities, which the built-in ones must not replace.
pub fn url_names_authority(server: &DatabaseServer) -> bool {
    let url = server.url.as_ref().map_or("", |url| url.expose());
    ["sslrootcert=", "ssl-root-cert=", "sslca=", "ssl-ca="].iter().any(|name| url.contains(name))
}
