//! The sockets by which workers send finished access log lines, one a packet.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use slotmap::SlotMap;

use super::ids::{FeedId, Token};
use super::poller::{Poller, Watched};
use crate::event::{Interest, TimerQueue};
use crate::log::{Log, Logs};
use crate::sys::time::Moment;
use crate::sys::{fd, socket, would_block};

/// Lines that come closer together than this are left to gather, so that each does not wake the master.
const GATHER_TIME: Duration = Duration::from_millis(1);
const LINES_PER_TURN: usize = 512;
/// Enough to empty a full socket.
const LAST_TURNS: usize = 16;

#[derive(Default)]
pub struct AccessFeeds {
    feeds: SlotMap<FeedId, Feed>,
    gathering: TimerQueue<FeedId>,
}

struct Feed {
    socket: Watched<OwnedFd>,
    log: Log,
    last_read: Moment,
}

#[derive(PartialEq)]
enum Flow {
    More,
    Drained,
    Ended,
}

impl AccessFeeds {
    /// Gives the end that workers send on. The feed ends with the last copy of that.
    pub fn open(&mut self, log: Log, poller: &Poller) -> io::Result<OwnedFd> {
        let (ours, theirs) = socket::packet_pair()?;
        let _ = socket2::SockRef::from(&theirs).set_send_buffer_size(1 << 20);
        self.feeds.try_insert_with_key(|id| {
            let socket = poller.add_for_input(ours, Token::AccessFeed(id))?;
            io::Result::Ok(Feed { socket, log, last_read: Moment::default() })
        })?;
        Ok(theirs)
    }

    pub fn on_ready(&mut self, id: FeedId, now: Moment, logs: &mut Logs, scratch: &mut [u8]) {
        let Some(feed) = self.feeds.get_mut(id) else { return };
        let is_frequent = now - feed.last_read < 3 * GATHER_TIME;
        feed.last_read = now;
        match feed.read(logs, scratch) {
            Flow::Ended => drop(self.feeds.remove(id)),
            Flow::Drained if is_frequent => {
                let _ = feed.socket.wait_for(None);
                self.gathering.set(id, now + GATHER_TIME);
            }
            Flow::Drained | Flow::More => {}
        }
    }

    /// Gives the next deadline.
    pub fn settle(&mut self, now: Moment) -> Option<Moment> {
        while let Some(id) = self.gathering.take_due(now) {
            if self.feeds.get(id).is_some_and(|feed| feed.socket.wait_for(Some(Interest::Read)).is_err()) {
                self.gathering.set(id, now + GATHER_TIME);
            }
        }
        self.gathering.nearest()
    }

    pub fn close_all(&mut self, logs: &mut Logs, scratch: &mut [u8]) {
        for (_, feed) in self.feeds.drain() {
            for _ in 0..LAST_TURNS {
                if feed.read(logs, scratch) != Flow::More {
                    break;
                }
            }
        }
    }
}

impl Feed {
    fn read(&self, logs: &mut Logs, scratch: &mut [u8]) -> Flow {
        for _ in 0..LINES_PER_TURN {
            match socket::receive(&self.socket, scratch) {
                Ok(count @ 1..) => logs.write(&self.log, &scratch[..count]),
                // An empty packet reads like the end.
                Ok(0) if !fd::wait(&self.socket, fd::PollFlags::empty(), Some(Duration::ZERO)) => {}
                Err(error) if would_block(&error) => return Flow::Drained,
                _ => return Flow::Ended,
            }
        }
        Flow::More
    }
}
