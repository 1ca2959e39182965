//! A blocking FastCGI client. It shares no code with fpm's codec, so that a mistake there cannot cancel out here.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use socket2::Socket;

use crate::{Address, Reply};

pub const BEGIN_REQUEST: u8 = 1;
pub const ABORT_REQUEST: u8 = 2;
pub const END_REQUEST: u8 = 3;
pub const PARAMS: u8 = 4;
pub const STDIN: u8 = 5;
pub const STDOUT: u8 = 6;
pub const STDERR: u8 = 7;
pub const DATA: u8 = 8;
pub const GET_VALUES: u8 = 9;
pub const GET_VALUES_RESULT: u8 = 10;
pub const UNKNOWN_TYPE: u8 = 11;

/// The longest content that needs no padding.
const RECORD_SIZE: usize = 65_528;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub version: u8,
    pub kind: u8,
    pub id: u16,
    pub content: Vec<u8>,
    pub padding: u8,
}

impl Record {
    pub fn new(kind: u8, id: u16, content: impl Into<Vec<u8>>) -> Self {
        Self { version: 1, kind, id, content: content.into(), padding: 0 }
    }

    pub fn encode(&self) -> Vec<u8> {
        let length = u16::try_from(self.content.len()).expect("content too long for one record").to_be_bytes();
        let id = self.id.to_be_bytes();
        let header = [self.version, self.kind, id[0], id[1], length[0], length[1], self.padding, 0];
        [&header[..], &self.content, &vec![0; self.padding.into()]].concat()
    }
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    records.iter().map(Record::encode).collect::<Vec<_>>().concat()
}

/// One name-value pair, as PARAMS and GET_VALUES hold them.
pub fn pair(name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Vec<u8> {
    let length = |text: &[u8]| match text.len() {
        short @ ..128 => vec![short as u8],
        long => (long as u32 | 1 << 31).to_be_bytes().to_vec(),
    };
    let (name, value) = (name.as_ref(), value.as_ref());
    [&length(name), &length(value), name, value].concat()
}

#[derive(Clone, Debug)]
pub struct Request {
    pub id: u16,
    pub role: u16,
    pub keep_alive: bool,
    pub params: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Default for Request {
    /// A request with no params at all.
    fn default() -> Self {
        Self { id: 1, role: 1, keep_alive: false, params: Vec::new(), body: Vec::new() }
    }
}

impl Request {
    /// A GET of `target`, such as `/a.php?x=1`, with the params that nginx would send.
    pub fn get(root: &Path, target: &str) -> Self {
        let (script, query) = target.split_once('?').unwrap_or((target, ""));
        let root = root.to_str().unwrap();
        Self::default()
            .param("SCRIPT_FILENAME", format!("{root}{script}"))
            .param("QUERY_STRING", query)
            .param("REQUEST_METHOD", "GET")
            .param("SCRIPT_NAME", script)
            .param("REQUEST_URI", target)
            .param("DOCUMENT_ROOT", root)
            .param("SERVER_PROTOCOL", "HTTP/1.1")
            .param("REMOTE_ADDR", "127.0.0.1")
            .param("SERVER_NAME", "localhost")
            .param("HTTP_HOST", "localhost")
    }

    /// Sets a param, in its old place if it has one.
    pub fn param(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        match self.params.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => *old = value.as_ref().into(),
            None => self.params.push((name.into(), value.as_ref().into())),
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.params.retain(|(known, _)| known != name);
        self
    }

    pub fn post(mut self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        let length = self.body.len().to_string();
        self.param("REQUEST_METHOD", "POST").param("CONTENT_TYPE", content_type).param("CONTENT_LENGTH", length)
    }

    pub fn keep_alive(self) -> Self {
        Self { keep_alive: true, ..self }
    }

    /// BEGIN_REQUEST and the whole PARAMS stream. Only a pair too long for one record is split.
    pub fn head(&self) -> Vec<Record> {
        let [high, low] = self.role.to_be_bytes();
        let mut records = vec![Record::new(BEGIN_REQUEST, self.id, [high, low, self.keep_alive.into(), 0, 0, 0, 0, 0])];
        for (name, value) in &self.params {
            for piece in pair(name, value).chunks(RECORD_SIZE) {
                match records.last_mut() {
                    Some(last) if last.kind == PARAMS && last.content.len() + piece.len() <= RECORD_SIZE => {
                        last.content.extend(piece);
                    }
                    _ => records.push(Record::new(PARAMS, self.id, piece)),
                }
            }
        }
        records.push(Record::new(PARAMS, self.id, []));
        records
    }

    /// The head and the whole STDIN stream.
    pub fn records(&self) -> Vec<Record> {
        let stdin = self.body.chunks(RECORD_SIZE).chain([&[][..]]).map(|piece| Record::new(STDIN, self.id, piece));
        self.head().into_iter().chain(stdin).collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(&self.records())
    }

    /// Makes the request on a connection of its own.
    pub fn send_to(&self, address: &Address) -> io::Result<Reply> {
        Connection::open(address)?.try_request(self)
    }
}

pub struct Connection(BufReader<Socket>);

impl From<Socket> for Connection {
    fn from(socket: Socket) -> Self {
        Self(BufReader::new(socket))
    }
}

impl Connection {
    pub fn open(address: &Address) -> io::Result<Self> {
        address.connect().map(Self::from)
    }

    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn request(&mut self, request: &Request) -> Reply {
        self.try_request(request).unwrap()
    }

    /// Writes while it reads, so that a script may answer before it has taken a long body.
    pub fn try_request(&mut self, request: &Request) -> io::Result<Reply> {
        let bytes = request.encode();
        // A server may answer and close without reading everything, so only the reply decides.
        if bytes.len() < RECORD_SIZE {
            let _ = self.write(&bytes);
            return self.try_reply();
        }
        let mut socket = self.socket().try_clone()?;
        std::thread::scope(|scope| {
            scope.spawn(move || socket.write_all(&bytes));
            self.try_reply()
        })
    }

    /// Sends a request and leaves its reply for later.
    #[track_caller]
    pub fn send(&mut self, request: &Request) {
        self.send_records(&request.records());
    }

    #[track_caller]
    pub fn send_records(&mut self, records: &[Record]) {
        self.write(&encode(records)).unwrap();
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    /// Waits for the next byte or the end of the connection, and tells which came.
    #[track_caller]
    pub fn is_closed(&mut self) -> bool {
        self.at_end().unwrap()
    }

    fn at_end(&mut self) -> io::Result<bool> {
        loop {
            return match self.0.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(true),
                filled => filled.map(<[u8]>::is_empty),
            };
        }
    }

    /// The next record, or `None` once the server has closed the connection.
    pub fn record(&mut self) -> io::Result<Option<Record>> {
        if self.at_end()? {
            return Ok(None);
        }
        let mut header = [0; 8];
        self.0.read_exact(&mut header)?;
        let [version, kind, id_high, id_low, length_high, length_low, padding, _] = header;
        let length = usize::from(u16::from_be_bytes([length_high, length_low]));
        let mut content = vec![0; length + usize::from(padding)];
        self.0.read_exact(&mut content)?;
        content.truncate(length);
        Ok(Some(Record { version, kind, id: u16::from_be_bytes([id_high, id_low]), content, padding }))
    }

    /// The records up to and including END_REQUEST, or up to the end of the connection.
    pub fn records(&mut self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        while records.last().is_none_or(|last: &Record| last.kind != END_REQUEST) {
            let Some(record) = self.record()? else { break };
            records.push(record);
        }
        Ok(records)
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    /// Fails with `UnexpectedEof` if the connection ends before END_REQUEST.
    pub fn try_reply(&mut self) -> io::Result<Reply> {
        reply_from(&self.records()?)
    }
}

/// The joined content of the records of one kind.
pub fn stream(records: &[Record], kind: u8) -> Vec<u8> {
    records.iter().filter(|record| record.kind == kind).map(|record| &record.content[..]).collect::<Vec<_>>().concat()
}

pub fn reply_from(records: &[Record]) -> io::Result<Reply> {
    let [a, b, c, d, protocol_status, _, _, _] = stream(records, END_REQUEST)[..] else {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection ended before END_REQUEST"));
    };
    let mut stdout = stream(records, STDOUT);
    let mut headers = Vec::new();
    let mut head_length = 0;
    for line in stdout.split_inclusive(|&byte| byte == b'\n') {
        head_length += line.len();
        let line = String::from_utf8_lossy(line);
        let line = line.trim_end_matches(['\r', '\n']);
        if line.is_empty() {
            break;
        }
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        headers.push((name.to_owned(), value.trim_start().to_owned()));
    }
    let mut reply = Reply {
        status: 200,
        headers,
        body: stdout.split_off(head_length),
        stderr: String::from_utf8_lossy(&stream(records, STDERR)).into(),
        app_status: u32::from_be_bytes([a, b, c, d]),
        protocol_status,
    };
    if let Some(status) = reply.header("Status") {
        reply.status = status.split(' ').next().unwrap_or_default().parse().map_err(io::Error::other)?;
    }
    Ok(reply)
}
