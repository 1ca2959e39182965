//! Reading and checking one reply as its bytes arrive, in buffers that are used again.

use httparse::Status;
use memchr::memmem;
use testbed::fastcgi::{END_REQUEST, STDERR, STDOUT};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    FastCgi,
    Http,
}

/// What the body has to be.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Exactly(&'static str),
    Containing(&'static str),
    /// This many times the letter x, over FastCGI.
    Filler(usize),
}

#[derive(Default)]
pub struct Reader {
    /// The start of a FastCGI record's header, or all of an HTTP reply.
    framing: Vec<u8>,
    record: Option<Record>,
    /// Head and body without their framing, and without the filler that has been checked.
    output: Vec<u8>,
    body_start: Option<usize>,
    filler: usize,
}

/// What is left of a FastCGI record.
struct Record {
    kind: u8,
    content: usize,
    padding: usize,
}

impl Reader {
    /// Tells whether the reply is complete, and then is ready for the next.
    pub fn feed(&mut self, protocol: Protocol, bytes: &[u8], expect: Expect) -> Result<bool, String> {
        let complete = match protocol {
            Protocol::FastCgi => self.feed_fastcgi(bytes, expect)?,
            Protocol::Http => self.feed_http(bytes).map_err(|error| format!("bad HTTP: {error}"))?,
        };
        if complete {
            if !self.is_right(expect) {
                let shown = String::from_utf8_lossy(&self.output[..self.output.len().min(2000)]);
                return Err(format!("expected {expect:?}, but got {shown:?} and {} of filler", self.filler));
            }
            self.framing.clear();
            self.output.clear();
            (self.body_start, self.filler) = (None, 0);
        }
        Ok(complete)
    }

    fn is_right(&self, expect: Expect) -> bool {
        let Some((head, body)) = self.body_start.map(|start| self.output.split_at(start)) else { return false };
        let mut lines = head.split(|&byte| byte == b'\n');
        let status = lines.find_map(|line| line.strip_prefix(b"Status: ").or(line.strip_prefix(b"HTTP/1.1 ")));
        status.is_none_or(|status| status.starts_with(b"200"))
            && match expect {
                Expect::Exactly(text) => body == text.as_bytes(),
                Expect::Containing(text) => memmem::find(body, text.as_bytes()).is_some(),
                Expect::Filler(length) => body.is_empty() && self.filler == length,
            }
    }

    fn feed_fastcgi(&mut self, mut bytes: &[u8], expect: Expect) -> Result<bool, String> {
        while !bytes.is_empty() {
            if self.record.is_none() {
                self.framing.extend_from_slice(take(&mut bytes, &mut (8 - self.framing.len())));
                let [_, kind, _, _, high, low, padding, _] = self.framing[..] else { break };
                self.record =
                    Some(Record { kind, content: u16::from_be_bytes([high, low]).into(), padding: padding.into() });
                self.framing.clear();
            }
            let mut record = self.record.take().unwrap();
            match (record.kind, take(&mut bytes, &mut record.content)) {
                (STDOUT, content) => self.add_output(content, expect),
                (STDERR, text @ [_, ..]) => return Err(format!("stderr: {}", String::from_utf8_lossy(text))),
                _ => {}
            }
            take(&mut bytes, &mut record.padding);
            if record.content + record.padding > 0 {
                self.record = Some(record);
            } else if record.kind == END_REQUEST {
                return if bytes.is_empty() { Ok(true) } else { Err("bytes after END_REQUEST".into()) };
            }
        }
        Ok(false)
    }

    /// Filler is counted where it lies, since a copy of a long body would make the client the limit.
    fn add_output(&mut self, mut content: &[u8], expect: Expect) {
        while self.body_start.is_none() && !content.is_empty() {
            let mut line = memchr::memchr(b'\n', content).map_or(content.len(), |end| end + 1);
            self.output.extend_from_slice(take(&mut content, &mut line));
            self.body_start = self.output.ends_with(b"\r\n\r\n").then_some(self.output.len());
        }
        if matches!(expect, Expect::Filler(_)) && content.iter().fold(0, |wrong, byte| wrong | (byte ^ b'x')) == 0 {
            self.filler += content.len();
        } else {
            self.output.extend_from_slice(content);
        }
    }

    /// Parses from the start each time, which suits the short replies that go through nginx.
    fn feed_http(&mut self, bytes: &[u8]) -> Result<bool, Box<dyn std::error::Error>> {
        self.framing.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        let Status::Complete(head) = response.parse(&self.framing)? else { return Ok(false) };
        let (head, mut body) = self.framing.split_at(head);
        self.output.clear();
        self.output.extend_from_slice(head);
        self.body_start = Some(head.len());
        if let Some(length) = response.headers.iter().find(|header| header.name == "Content-Length") {
            self.output.extend_from_slice(body);
            return Ok(body.len() >= str::from_utf8(length.value)?.parse()?);
        }
        while let Status::Complete((start, size)) = httparse::parse_chunk_size(body).or(Err("chunk size"))? {
            let Some((chunk, rest)) = body[start..].split_at_checked(size as usize + 2) else { break };
            if size == 0 {
                return Ok(true);
            }
            self.output.extend_from_slice(&chunk[..size as usize]);
            body = rest;
        }
        Ok(false)
    }
}

/// Takes as many of the `wanted` bytes as there are.
fn take<'a>(bytes: &mut &'a [u8], wanted: &mut usize) -> &'a [u8] {
    let taken = bytes.split_off(..bytes.len().min(*wanted)).unwrap();
    *wanted -= taken.len();
    taken
}

#[cfg(test)]
mod tests {
    use testbed::fastcgi::{Record, encode};

    use super::*;

    fn fastcgi(kind: u8, text: &str) -> Vec<u8> {
        encode(&[Record { padding: 3, ..Record::new(kind, 1, text) }, Record::new(END_REQUEST, 1, [0; 8])])
    }

    #[test]
    fn a_reply_is_complete_at_its_last_byte_however_it_is_split() {
        let chunked = b"HTTP/1.1 200 OK\r\nA: b\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n".to_vec();
        for (protocol, bytes, expect) in [
            (Protocol::FastCgi, fastcgi(STDOUT, "A: b\r\n\r\nok"), Expect::Exactly("ok")),
            (Protocol::FastCgi, fastcgi(STDOUT, "A: b\r\n\r\nxxx"), Expect::Filler(3)),
            (Protocol::Http, chunked, Expect::Exactly("ok")),
            (Protocol::Http, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok".to_vec(), Expect::Containing("k")),
        ] {
            let mut reader = Reader::default();
            for (first, second) in (0..bytes.len()).map(|cut| bytes.split_at(cut)) {
                assert_eq!(reader.feed(protocol, first, expect), Ok(false));
                assert_eq!(reader.feed(protocol, second, expect), Ok(true));
            }
        }
    }

    #[test]
    fn a_wrong_reply_is_an_error() {
        for (kind, text, expect) in [
            (STDOUT, "Status: 502\r\n\r\nok", Expect::Exactly("ok")),
            (STDOUT, "A: b\r\n\r\nok!", Expect::Exactly("ok")),
            (STDOUT, "A: ok\r\n\r\n", Expect::Containing("ok")),
            (STDOUT, "A: b\r\n\r\nxx", Expect::Filler(3)),
            (STDOUT, "A: b\r\n\r\nxyx", Expect::Filler(3)),
            (STDERR, "warning", Expect::Filler(0)),
        ] {
            assert!(Reader::default().feed(Protocol::FastCgi, &fastcgi(kind, text), expect).is_err(), "{text}");
        }
    }
}
