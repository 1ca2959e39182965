//! What a new generation does before it takes requests.

mod gate;
mod opcache;
