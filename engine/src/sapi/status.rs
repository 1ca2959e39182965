//! The Rust half of `fpm_get_status()`. C pulls one field at a time, because building the array may bail out.

use std::mem::MaybeUninit;

use fpm::status::{self, Value};

use crate::ffi::{Field, FieldKind, RawText};
use crate::session;

enum Item {
    Field(&'static str, Value),
    Processes,
    Process,
}

#[derive(Default)]
pub struct StatusFields {
    items: Vec<Item>,
    next: usize,
}

#[unsafe(no_mangle)]
extern "C" fn rs_status_begin() -> bool {
    let begin = |session: &mut session::Session| {
        let (pool, processes) = status::fields(&*session.worker.status()?);
        let items =
            |fields: Vec<(&'static str, Value)>| fields.into_iter().map(|(name, value)| Item::Field(name, value));
        let processes = processes.into_iter().flat_map(|fields| [Item::Process].into_iter().chain(items(fields)));
        session.status =
            StatusFields { items: items(pool).chain([Item::Processes]).chain(processes).collect(), next: 0 };
        Some(())
    };
    session::try_with(begin).flatten().is_some()
}

#[unsafe(no_mangle)]
extern "C" fn rs_status_next(out: &mut MaybeUninit<Field>) -> bool {
    session::with(|session| {
        let StatusFields { items, next } = &mut session.status;
        let Some(item) = items.get(*next) else { return false };
        *next += 1;
        let field = |name: &str, kind| Field {
            name: RawText::lend(name.as_bytes()),
            text: RawText::NONE,
            integer: 0,
            real: 0.0,
            kind,
        };
        let field = match item {
            Item::Field(name, Value::Integer(integer)) => {
                Field { integer: *integer, ..field(name, FieldKind::Integer) }
            }
            Item::Field(name, Value::Float(real)) => Field { real: *real, ..field(name, FieldKind::Real) },
            Item::Field(name, Value::Text(text)) => {
                Field { text: RawText::lend(text.as_ref()), ..field(name, FieldKind::Text) }
            }
            Item::Processes => field("procs", FieldKind::Processes),
            Item::Process => field("", FieldKind::Process),
        };
        out.write(field);
        true
    })
}
