//! Makes untrusted bytes fit for one line of a log.

/// Whether it acts on the text around it: a control character, a separator of lines, or a mark of direction.
fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON, fit for a terminal: serde escapes no control character above U+001F.
pub fn tame_json(json: String) -> String {
    let is_left_raw = |character: char| character > '~' && is_control(character);
    if !json.contains(is_left_raw) {
        return json;
    }
    let mut out = Vec::with_capacity(json.len());
    for character in json.chars() {
        if is_left_raw(character) {
            append_json_escape(&mut out, character);
        } else {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    String::from_utf8_lossy(&out).into_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// Control characters and bytes that are not UTF-8 become `\xNN`.
    Text,
    TextKeepingTabs,
    /// The inside of a JSON string. Bytes that are not UTF-8 become U+FFFD.
    Json,
}

impl Escape {
    /// Appends as much of `text` as fits in `room` bytes without splitting a character or an escape, and returns the
    /// rest.
    pub fn append<'a>(self, out: &mut Vec<u8>, mut text: &'a [u8], room: usize) -> &'a [u8] {
        let end = out.len().saturating_add(room);
        loop {
            let fitting = &text[..text.len().min(end - out.len())];
            let plain = fitting.iter().position(|&byte| !self.is_plain(byte)).unwrap_or(fitting.len());
            out.extend_from_slice(&text[..plain]);
            text = &text[plain..];
            if plain == fitting.len() {
                return text;
            }
            let before = out.len();
            let taken = self.append_first(out, text);
            if out.len() > end {
                out.truncate(before);
                return text;
            }
            text = &text[taken..];
        }
    }

    pub fn apply(self, text: &str) -> String {
        let mut out = Vec::with_capacity(text.len());
        self.append(&mut out, text.as_bytes(), usize::MAX);
        String::from_utf8_lossy(&out).into_owned()
    }

    fn is_plain(self, byte: u8) -> bool {
        match byte {
            b'"' | b'\\' => self != Self::Json,
            b'\t' => self == Self::TextKeepingTabs,
            _ => matches!(byte, b' '..=b'~'),
        }
    }

    /// Appends the character or stray byte that `text` starts with, and returns its length.
    fn append_first(self, out: &mut Vec<u8>, text: &[u8]) -> usize {
        let first = text[..text.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
        let bytes = &text[..first.map_or(1, char::len_utf8)];
        match (self, first) {
            (Self::Json, None) => out.extend_from_slice("\u{fffd}".as_bytes()),
            (Self::Json, Some('"' | '\\')) => out.extend_from_slice(&[b'\\', bytes[0]]),
            (Self::Json, Some('\n')) => out.extend_from_slice(b"\\n"),
            (Self::Json, Some('\t')) => out.extend_from_slice(b"\\t"),
            (Self::Json, Some(control)) if is_control(control) => append_json_escape(out, control),
            (_, Some(character)) if !is_control(character) => out.extend_from_slice(bytes),
            _ => bytes.iter().for_each(|&byte| append_hex(out, b"\\x", byte)),
        }
        bytes.len()
    }
}

/// Every control character fits into one escape.
fn append_json_escape(out: &mut Vec<u8>, control: char) {
    let [high, low] = (control as u16).to_be_bytes();
    append_hex(out, b"\\u", high);
    append_hex(out, b"", low);
}

fn append_hex(out: &mut Vec<u8>, prefix: &[u8], byte: u8) {
    out.extend_from_slice(prefix);
    out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
}
