//! Reading and checking configuration, in TOML or php-fpm's INI dialect.

mod model;

pub use model::*;
