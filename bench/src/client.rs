//! The load client: one thread, one epoll set, and requests that were encoded ahead.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use socket2::{SockAddr, Socket, Type};
use testbed::Address;

use crate::reply::{Expect, Protocol, Reader};

const STALL: Duration = Duration::from_secs(20);

pub struct Load {
    pub protocol: Protocol,
    pub request: Vec<u8>,
    /// Sent in place of every hundredth request, and left out of the latencies.
    pub slow_request: Option<Vec<u8>>,
    pub expect: Expect,
    pub keep: bool,
    /// They take turns, with at most `in_flight` of them busy.
    pub connections: usize,
    pub in_flight: usize,
    /// Requests a second. Without it, each reply brings the next request.
    pub pace: Option<u32>,
    /// With it, a client leaves after so long, and a refusal is no failure of the run.
    pub patience: Option<Duration>,
}

pub struct Client {
    load: Load,
    address: SockAddr,
    epoll: Epoll,
    connections: Vec<Connection>,
    idle: VecDeque<usize>,
    buffer: Vec<u8>,
    latencies: Vec<Duration>,
    /// With patience, the requests in the order in which they were sent.
    sent: VecDeque<(usize, Instant)>,
    /// When each good reply came.
    successes: Vec<Instant>,
}

#[derive(Default)]
struct Connection {
    socket: Option<Socket>,
    reader: Reader,
    slow: bool,
    written: usize,
    blocked: bool,
    since: Option<Instant>,
}

impl Client {
    pub fn new(address: &Address, load: Load) -> Self {
        Self {
            address: match address {
                Address::Unix(path) => SockAddr::unix(path).unwrap(),
                Address::Tcp(address) => SockAddr::from(*address),
            },
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap(),
            connections: (0..load.connections).map(|_| Connection::default()).collect(),
            idle: (0..load.connections).collect(),
            buffer: vec![0; 256 << 10],
            latencies: Vec::with_capacity(1 << 20),
            sent: VecDeque::new(),
            successes: Vec::with_capacity(1 << 20),
            load,
        }
    }

    /// Sends requests until both `time` and `count` are reached, waits for every reply, and gives their number.
    pub fn run(&mut self, time: Duration, count: usize) -> usize {
        let mut events = [EpollEvent::empty(); 64];
        let (start, mut sent, mut answered) = (Instant::now(), 0, 0);
        let mut last_heard = start;
        self.latencies.clear();
        self.successes.clear();
        loop {
            let elapsed = start.elapsed();
            let wanted = |sent| elapsed < time || sent < count;
            let due = self.load.pace.map_or(usize::MAX, |pace| (elapsed * pace).as_secs() as usize);
            while wanted(sent) && sent < due && sent - answered < self.load.in_flight {
                sent += 1;
                self.begin(sent % 100 == 0 && self.load.slow_request.is_some());
            }
            answered += self.give_up_overdue();
            if !wanted(sent) && sent == answered {
                return answered;
            }
            let ready = match self.epoll.wait(&mut events, if self.load.pace.is_some() { 1_u16 } else { 1000 }) {
                Err(Errno::EINTR) => 0,
                ready => ready.unwrap(),
            };
            match ready {
                0 => assert!(last_heard.elapsed() < STALL, "{} requests have no reply", sent - answered),
                _ => last_heard = start + elapsed,
            }
            assert!(!crate::interrupted(), "interrupted");
            for event in &events[..ready] {
                let index = event.data() as usize;
                if event.events() != EpollFlags::EPOLLOUT && self.read(index) {
                    answered += 1;
                } else if event.events().contains(EpollFlags::EPOLLOUT) {
                    self.write(index);
                }
            }
        }
    }

    /// From now on it sends so many requests a second whatever becomes of them, each on a new connection.
    pub fn overwhelm(&mut self, pace: u32, patience: Duration) {
        let count = 2 * (patience * pace).as_secs() as usize + 1;
        (self.load.pace, self.load.patience, self.load.in_flight) = (Some(pace), Some(patience), count);
        (self.connections, self.idle) = ((0..count).map(|_| Connection::default()).collect(), (0..count).collect());
    }

    pub fn successes_in(&self, span: Range<Instant>) -> usize {
        self.successes.iter().filter(|moment| span.contains(moment)).count()
    }

    fn give_up_overdue(&mut self) -> usize {
        let (Some(patience), mut count) = (self.load.patience, 0) else { return 0 };
        while let Some((index, since)) = self.sent.pop_front_if(|(_, since)| since.elapsed() >= patience) {
            if self.connections[index].since == Some(since) {
                self.give_up(index);
                count += 1;
            }
        }
        count
    }

    fn give_up(&mut self, index: usize) {
        self.connections[index] = Connection::default();
        self.idle.push_back(index);
    }

    pub fn disconnect(&mut self) {
        self.connections.iter_mut().for_each(|connection| connection.socket = None);
    }

    pub fn worst_latency(&self) -> Duration {
        self.latencies.iter().max().copied().unwrap_or_default()
    }

    /// The 99th percentile of the last run's latencies.
    pub fn p99(&mut self) -> Duration {
        let rank = (self.latencies.len() * 99).div_ceil(100) - 1;
        *self.latencies.select_nth_unstable(rank).1
    }

    fn begin(&mut self, slow: bool) {
        let index = self.idle.pop_front().unwrap();
        let connection = &mut self.connections[index];
        (connection.slow, connection.written, connection.since) = (slow, 0, Some(Instant::now()));
        self.sent.extend(self.load.patience.and(connection.since).map(|since| (index, since)));
        if connection.socket.is_none() {
            let socket = Socket::new(self.address.domain(), Type::STREAM.nonblocking(), None).unwrap();
            if !self.address.is_unix() {
                socket.set_tcp_nodelay(true).unwrap();
            }
            if let Err(error) = socket.connect(&self.address) {
                if self.load.patience.is_some() && error.kind() == ErrorKind::WouldBlock {
                    return;
                }
                assert_eq!(error.raw_os_error(), Some(Errno::EINPROGRESS as i32), "cannot connect: {error}");
            }
            self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).unwrap();
            (connection.socket, connection.blocked) = (Some(socket), false);
        }
        self.write(index);
    }

    fn write(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        let request = self.load.slow_request.as_ref().filter(|_| connection.slow).unwrap_or(&self.load.request);
        let socket = connection.socket.as_ref().unwrap();
        connection.written += match socket.send(&request[connection.written..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            written => written.expect("cannot send a request"),
        };
        if connection.blocked != (connection.written < request.len()) {
            connection.blocked = !connection.blocked;
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, connection.blocked);
            self.epoll.modify(socket, &mut EpollEvent::new(interest, index as u64)).unwrap();
        }
    }

    /// Tells whether the reply is complete.
    fn read(&mut self, index: usize) -> bool {
        let connection = &mut self.connections[index];
        let length = connection.socket.as_ref().unwrap().read(&mut self.buffer).expect("cannot read a reply");
        assert!(length > 0, "the server closed a connection early");
        let complete = connection.reader.feed(self.load.protocol, &self.buffer[..length], self.load.expect);
        if self.load.patience.is_some() && complete.as_ref().is_err_and(|text| text.contains("Status: 503")) {
            self.give_up(index);
            return true;
        }
        if !complete.unwrap_or_else(|complaint| panic!("{complaint}")) {
            return false;
        }
        let since = connection.since.take().expect("a reply came without a request");
        if !connection.slow {
            let now = Instant::now();
            self.latencies.push(now - since);
            self.successes.push(now);
        }
        connection.socket.take_if(|_| !self.load.keep);
        self.idle.push_back(index);
        true
    }
}
