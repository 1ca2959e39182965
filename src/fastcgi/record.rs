//! The framing of records.

pub const BEGIN_REQUEST: u8 = 1;
pub const ABORT_REQUEST: u8 = 2;
pub const END_REQUEST: u8 = 3;
pub const PARAMS: u8 = 4;
pub const STDIN: u8 = 5;
pub const STDOUT: u8 = 6;
pub const STDERR: u8 = 7;
pub const GET_VALUES: u8 = 9;
pub const GET_VALUES_RESULT: u8 = 10;
pub const UNKNOWN_TYPE: u8 = 11;

pub const COMPLETE: u8 = 0;
pub const CANNOT_MULTIPLEX: u8 = 1;
pub const UNKNOWN_ROLE: u8 = 3;

/// A record that means nothing. When it follows END_REQUEST in one write, nginx closes the connection instead of
/// keeping it, which is the only way to end a kept connection that cannot cross nginx's next request.
pub const FAREWELL: [u8; HEADER_LENGTH] = [1, STDOUT, 0, 0, 0, 0, 0, 0];

pub const HEADER_LENGTH: usize = 8;
/// The longest content that needs no padding.
pub const MAX_CONTENT: usize = 65528;

#[derive(Clone, Copy)]
pub struct Header {
    pub version: u8,
    pub kind: u8,
    pub id: u16,
    pub content: usize,
    pub padding: usize,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let &[version, kind, id_high, id_low, length_high, length_low, padding, _] = bytes.first_chunk()?;
        let content = u16::from_be_bytes([length_high, length_low]).into();
        Some(Self { version, kind, id: u16::from_be_bytes([id_high, id_low]), content, padding: padding.into() })
    }

    pub fn record_length(self) -> usize {
        HEADER_LENGTH + self.content + self.padding
    }
}

pub fn header(kind: u8, id: u16, content: usize, padding: usize) -> [u8; HEADER_LENGTH] {
    let ([id_high, id_low], [length_high, length_low]) = (id.to_be_bytes(), (content as u16).to_be_bytes());
    [1, kind, id_high, id_low, length_high, length_low, padding as u8, 0]
}

pub fn padding_for(content: usize) -> usize {
    content.next_multiple_of(8) - content
}

/// Appends one record. An empty one ends its stream.
pub fn put(out: &mut Vec<u8>, kind: u8, id: u16, content: &[u8]) {
    let padding = padding_for(content.len());
    out.extend_from_slice(&header(kind, id, content.len(), padding));
    out.extend_from_slice(content);
    out.resize(out.len() + padding, 0);
}

/// Appends as many records as `bytes` needs, which is none when it is empty.
pub fn put_stream(out: &mut Vec<u8>, kind: u8, id: u16, bytes: &[u8]) {
    // HAProxy 2.6 crashes on a long STDERR record.
    bytes
        .chunks(if kind == STDERR { 8192 - HEADER_LENGTH } else { MAX_CONTENT })
        .for_each(|content| put(out, kind, id, content));
}

pub fn end_request(id: u16, outcome: u8) -> [u8; 16] {
    let mut record = [0; 16];
    record[..HEADER_LENGTH].copy_from_slice(&header(END_REQUEST, id, 8, 0));
    record[HEADER_LENGTH + 4] = outcome;
    record
}

pub fn put_pair(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for length in [name.len(), value.len()] {
        match length {
            0..128 => out.push(length as u8),
            _ => out.extend_from_slice(&(length as u32 | 1 << 31).to_be_bytes()),
        }
    }
    out.extend_from_slice(name);
    out.extend_from_slice(value);
}

/// Splits the first name and value off `bytes`, unless they run past its end.
pub fn take_pair<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (name, value) = (take_length(bytes)?, take_length(bytes)?);
    Some((bytes.split_off(..name)?, bytes.split_off(..value)?))
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    if *bytes.first()? < 128 {
        return bytes.split_off_first().map(|&length| length.into());
    }
    let (long, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some((u32::from_be_bytes(*long) & !(1 << 31)) as usize)
}
