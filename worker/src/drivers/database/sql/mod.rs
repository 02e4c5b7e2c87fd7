//! SQLite, PostgreSQL and MySQL.

pub mod backend;
mod claims;
mod dialect;
pub mod managed;
mod pool;
pub mod schema;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod server;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod table;
mod value;

pub use self::{
    backend::{Backend, Connection},
    dialect::Dialect,
    pool::Pool,
    value::{Record, Value},
};
