//! A request's params: bytes by name, in order of arrival.

use std::ffi::CStr;
use std::hash::BuildHasher;

use hashbrown::hash_table::{Entry, HashTable};

use super::{Malformed, record};

#[derive(Clone, Copy)]
struct Param {
    name: u32,
    name_length: u32,
    /// `None` once it has been removed.
    value: Option<u32>,
}

/// What the params promise of the body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyLength {
    Exactly(u64),
    /// Only the end of the STDIN stream tells.
    Unknown,
}

/// Names and values are stored with a NUL after them, so that C can read them in place. A value ends at its first
/// NUL, as in php-fpm. Nothing is freed until the next request.
#[derive(Default)]
pub struct Params {
    text: Vec<u8>,
    list: Vec<Param>,
    index: HashTable<u32>,
    hasher: hashbrown::DefaultHashBuilder,
}

fn name_of<'a>(text: &'a [u8], param: &Param) -> &'a [u8] {
    &text[param.name as usize..][..param.name_length as usize]
}

impl Params {
    pub fn clear(&mut self) {
        self.text.clear();
        self.list.clear();
        self.index.clear();
    }

    /// Adds encoded pairs.
    pub fn decode(&mut self, mut pairs: &[u8]) -> Result<(), Malformed> {
        while !pairs.is_empty() {
            let (name, value) = record::take_pair(&mut pairs).ok_or(Malformed::BrokenPair)?;
            self.set(name, value);
        }
        Ok(())
    }

    /// So many more bytes can then be set without moving any, for while C points at them.
    pub fn reserve(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    /// A repeated name keeps its position and takes the new value.
    pub fn set(&mut self, name: &[u8], value: &[u8]) {
        let Self { text, list, index, hasher } = self;
        let is_it = |&at: &u32| name_of(text, &list[at as usize]) == name;
        let at =
            match index.entry(hasher.hash_one(name), is_it, |&at| hasher.hash_one(name_of(text, &list[at as usize]))) {
                Entry::Occupied(entry) => *entry.get() as usize,
                Entry::Vacant(entry) => {
                    entry.insert(list.len() as u32);
                    list.push(Param { name: store(text, name), name_length: name.len() as u32, value: None });
                    list.len() - 1
                }
            };
        list[at].value = Some(store(text, value));
    }

    pub fn remove(&mut self, name: &[u8]) {
        if let Some(at) = self.position(name) {
            self.list[at].value = None;
        }
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        let is_it = |&at: &u32| name_of(&self.text, &self.list[at as usize]) == name;
        self.index.find(self.hasher.hash_one(name), is_it).map(|&at| at as usize)
    }

    fn value_of(&self, param: &Param) -> Option<&CStr> {
        let text = &self.text[param.value? as usize..];
        CStr::from_bytes_until_nul(text).ok()
    }

    pub fn get_c(&self, name: &[u8]) -> Option<&CStr> {
        self.value_of(&self.list[self.position(name)?])
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.get_c(name).map(CStr::to_bytes)
    }

    /// `CONTENT_LENGTH`, read as C's `atol` reads it, with 0 for none.
    pub fn content_length(&self) -> u64 {
        let text = self.get(b"CONTENT_LENGTH").unwrap_or_default().trim_ascii_start();
        let digits = text.strip_prefix(b"+").unwrap_or(text).iter().take_while(|byte| byte.is_ascii_digit());
        digits
            .fold(0_u64, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
            .min(i64::MAX as u64)
    }

    pub fn body_length(&self) -> BodyLength {
        let is_chunked = || self.get(b"HTTP_TRANSFER_ENCODING").is_some();
        // Some clients never end the stream of a request that has no body.
        let may_have_body = || !matches!(self.get(b"REQUEST_METHOD"), Some(b"GET" | b"HEAD") | None);
        match (self.content_length(), self.get(b"CONTENT_LENGTH").unwrap_or_default()) {
            (length @ 1.., _) => BodyLength::Exactly(length),
            // Caddy's word for it is -1.
            (_, [b'-', ..]) => BodyLength::Unknown,
            (_, []) if may_have_body() => BodyLength::Unknown,
            _ if is_chunked() => BodyLength::Unknown,
            _ => BodyLength::Exactly(0),
        }
    }

    /// How many indexes [`Params::at`] has.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// `None` for a removed param.
    pub fn at(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let param = self.list.get(index)?;
        Some((name_of(&self.text, param), self.value_of(param)?.to_bytes()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.count()).filter_map(|index| self.at(index))
    }
}

fn store(text: &mut Vec<u8>, bytes: &[u8]) -> u32 {
    let start = text.len() as u32;
    text.reserve(bytes.len() + 1);
    text.extend_from_slice(bytes);
    text.push(0);
    start
}
