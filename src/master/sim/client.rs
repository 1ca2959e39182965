//! A pretend web server's connection.

use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use fastrand::Rng;
use socket2::{Domain, Socket, Type};

use super::ledger::{Ledger, Script};
use super::machine::{Machine, Step};
use super::plan::{Habits, address_of};
use crate::fastcgi::record::{self, Header};
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};

/// Stands for a reply on a connection that died with the only process that had it.
pub const LOST_WITH_WORKER: u16 = 599;

pub struct Client {
    pub habits: Habits,
    connection: Option<Socket>,
    state: State,
}

enum State {
    Thinking { until: Moment },
    Sending { number: usize, rest: Vec<u8>, until: Moment },
    Awaiting { number: usize, received: Vec<u8> },
}

fn encode(number: usize, script: Script, keeps: bool) -> Vec<u8> {
    let (mut pairs, mut bytes) = (Vec::new(), Vec::new());
    let name = if script == Script::StatusPage { "/status" } else { "/script" };
    let (number, key) = (number.to_string(), (number % 3).to_string());
    for (name, value) in [
        ("REQUEST_METHOD", "GET"),
        ("SCRIPT_NAME", name),
        ("SCRIPT_FILENAME", name),
        ("NUMBER", &number),
        ("KEY", &key),
    ] {
        record::put_pair(&mut pairs, name.as_bytes(), value.as_bytes());
    }
    record::put(&mut bytes, record::BEGIN_REQUEST, 1, &[0, 1, keeps.into(), 0, 0, 0, 0, 0]);
    record::put(&mut bytes, record::PARAMS, 1, &pairs);
    record::put(&mut bytes, record::PARAMS, 1, &[]);
    bytes
}

/// A reply that names its request.
pub fn reply(status: u16, number: Option<usize>) -> Vec<u8> {
    let (mut bytes, body) = (Vec::new(), number.map(|number| format!("#{number}")).unwrap_or_default());
    record::put(&mut bytes, record::STDOUT, 1, format!("Status: {status}\r\n\r\n{body}").as_bytes());
    [&bytes[..], &record::end_request(1, record::COMPLETE)].concat()
}

/// The output of a complete reply, and whether more follows it.
fn decode(mut bytes: &[u8]) -> Option<(String, bool)> {
    let mut output = String::new();
    loop {
        let header = Header::parse(bytes)?;
        let (whole, rest) = bytes.split_at_checked(header.record_length())?;
        if header.kind == record::END_REQUEST {
            return Some((output, !rest.is_empty()));
        }
        output += &String::from_utf8_lossy(&whole[record::HEADER_LENGTH..][..header.content]);
        bytes = rest;
    }
}

fn random_script(rng: &mut Rng) -> Script {
    match rng.u32(..60) {
        0..2 => Script::Crashes,
        2 => Script::Hangs,
        3..9 => Script::SubmitsTask,
        9..14 => Script::StatusPage,
        _ => Script::Runs(Duration::from_micros(rng.choice([10, 10, 3000, 40_000]).unwrap())),
    }
}

impl Client {
    pub fn new(habits: Habits, now: Moment, rng: &mut Rng) -> Self {
        let mut client = Self { habits, connection: None, state: State::Thinking { until: now } };
        client.think(now, rng);
        client
    }

    pub fn is_done(&self) -> bool {
        self.habits.requests == 0 && matches!(self.state, State::Thinking { .. })
    }

    /// Closing alone takes effect only once nothing on the machine has a hold on the socket, which takes real time.
    pub fn hang_up(&mut self) {
        if let Some(connection) = self.connection.take() {
            socket::shutdown(connection, Shutdown::Both);
        }
    }

    fn think(&mut self, now: Moment, rng: &mut Rng) -> Step {
        self.state = State::Thinking { until: now + self.habits.longest_pause.mul_f64(rng.f64()) };
        Step::Acted
    }

    /// `is_promised` says whether its pool is in force and open, so that a request to it must get a reply.
    pub fn step(
        &mut self,
        is_promised: impl Fn(&str) -> bool,
        machine: &Machine,
        ledger: &mut Ledger,
        rng: &mut Rng,
    ) -> Step {
        let now = machine.now;
        match &mut self.state {
            State::Thinking { .. } if self.habits.requests == 0 => Step::Waits(None),
            State::Thinking { until } | State::Sending { until, .. } if now < *until => Step::Waits(Some(*until)),
            State::Thinking { .. } => self.begin_request(machine, ledger, rng),
            State::Sending { number, rest, .. } => {
                let number = *number;
                // A head that comes slowly may be cut off, and the client then knows that nothing has run.
                if self.connection.as_ref().is_none_or(|connection| socket::send(connection, rest).is_err()) {
                    self.hang_up();
                    return self.think(now, rng);
                }
                ledger.note_sent(number, now);
                self.state = State::Awaiting { number, received: Vec::new() };
                let leaves = !self.habits.is_plain && rng.u32(..15) == 0;
                if leaves || !is_promised(&self.habits.pool) {
                    ledger.excuse(number);
                }
                if leaves { self.end_request(number, None, now, ledger, rng) } else { Step::Acted }
            }
            State::Awaiting { number, received } => {
                let (number, mut buffer) = (*number, [0; 2048]);
                match socket::receive(self.connection.as_ref().unwrap(), &mut buffer) {
                    Ok(count @ 1..) => received.extend_from_slice(&buffer[..count]),
                    Err(error) if would_block(&error) => return Step::Waits(None),
                    _ => return self.end_request(number, None, now, ledger, rng),
                }
                decode(received).map_or(Step::Acted, |reply| self.end_request(number, Some(reply), now, ledger, rng))
            }
        }
    }

    fn begin_request(&mut self, machine: &Machine, ledger: &mut Ledger, rng: &mut Rng) -> Step {
        self.habits.requests -= 1;
        if let Some(closed) = self.connection.take_if(|connection| socket::has_input(&*connection)) {
            let stray = socket::receive(closed, &mut [0; 64]).unwrap_or(0);
            assert!(stray == 0 || !self.habits.is_plain, "a request was answered twice");
        }
        if self.connection.is_none() {
            let connection = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
            let address = machine.sockets.get(&address_of(&self.habits.pool));
            self.connection = address.is_some_and(|address| connection.connect(address).is_ok()).then_some(connection);
        }
        let Some(mut connection) = self.connection.as_ref() else { return self.think(machine.now, rng) };
        let script =
            if self.habits.is_plain { rng.choice(&self.habits.scripts).copied().unwrap() } else { random_script(rng) };
        let number = ledger.add(&self.habits.pool, script);
        let (mut rest, mut until) = (encode(number, script, self.habits.keeps), machine.now);
        if !self.habits.is_plain && rng.u32(..5) == 0 {
            connection.write_all(rest.drain(..rng.usize(..rest.len())).as_slice()).unwrap();
            until = until + Duration::from_millis(rng.u64(..40));
        }
        self.state = State::Sending { number, rest, until };
        Step::Acted
    }

    fn end_request(
        &mut self,
        number: usize,
        reply: Option<(String, bool)>,
        now: Moment,
        ledger: &mut Ledger,
        rng: &mut Rng,
    ) -> Step {
        let status = reply.as_ref().map(|(output, has_more)| {
            let status = output.strip_prefix("Status: ").map_or(200, |rest| rest[..3].parse().unwrap());
            let named = output.rsplit_once('#').map(|(_, named)| named.parse().unwrap());
            assert!(named.is_none_or(|named: usize| named == number), "request {number} got the reply {output:?}");
            assert!(!has_more || status != 200 || ledger.is_excused(number), "request {number} was answered twice");
            status
        });
        if status == Some(LOST_WITH_WORKER) {
            ledger.excuse(number);
        }
        ledger.end(number, status);
        if !self.habits.keeps || reply.is_none_or(|(_, has_more)| has_more) || status == Some(LOST_WITH_WORKER) {
            self.hang_up();
        }
        self.think(now, rng)
    }
}
