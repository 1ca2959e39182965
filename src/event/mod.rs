//! The two queues behind the master's loop: timers and descriptors.

#[cfg(target_os = "linux")]
mod epoll;
#[cfg(not(target_os = "linux"))]
mod kqueue;
mod poll;
mod timers;

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

pub use timers::TimerQueue;

use crate::config::Mechanism;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interest {
    Read,
    Write,
    /// Each arrival of input, and not its presence. Only epoll tells that apart from `Read`.
    Arrival,
}

/// One kernel interface. Readiness is level-triggered, includes errors and hang-ups, and may be spurious.
trait Module {
    fn change(&mut self, fd: RawFd, from: Option<Interest>, to: Option<Interest>) -> io::Result<()>;
    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<RawFd>) -> io::Result<()>;
}

pub struct FdQueue<Token> {
    mechanism: Mechanism,
    module: Box<dyn Module>,
    /// Indexed by descriptor number.
    watched: Vec<Option<(Token, Interest)>>,
    ready: Vec<RawFd>,
}

impl<Token: Copy + PartialEq> FdQueue<Token> {
    pub fn new(mechanism: Mechanism) -> io::Result<Self> {
        let module: Box<dyn Module> = match mechanism {
            Mechanism::Poll => Box::new(poll::Poll::default()),
            #[cfg(target_os = "linux")]
            Mechanism::Epoll => Box::new(epoll::Epoll::new()?),
            #[cfg(not(target_os = "linux"))]
            Mechanism::Kqueue => Box::new(kqueue::Kqueue::new()?),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(Self { mechanism, module, watched: Vec::new(), ready: Vec::new() })
    }

    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// For a forked child that carries on the loop: it shares an epoll set with its parent, and gets no kqueue.
    pub fn renew(&mut self) -> io::Result<()> {
        self.module = Self::new(self.mechanism)?.module;
        let mut watched = self.watched.iter().enumerate().filter_map(|(fd, entry)| Some((fd as RawFd, (*entry)?.1)));
        watched.try_for_each(|(fd, interest)| self.module.change(fd, None, Some(interest)))
    }

    /// Starts or changes a watch. Repeating one costs no system call.
    pub fn watch(&mut self, number: RawFd, token: Token, interest: Interest) -> io::Result<()> {
        if self.watched.len() <= number as usize {
            self.watched.resize(number as usize + 1, None);
        }
        let entry = &mut self.watched[number as usize];
        let before = entry.map(|(_, interest)| interest);
        if before != Some(interest) {
            self.module.change(number, before, Some(interest))?;
        }
        *entry = Some((token, interest));
        Ok(())
    }

    /// Must come before the descriptor is closed: epoll keeps reporting one that another process still holds.
    pub fn forget(&mut self, number: RawFd, token: Token) {
        let entry = self.watched.get_mut(number as usize);
        if let Some((_, interest)) = entry.and_then(|entry| entry.take_if(|(current, _)| *current == token)) {
            let _ = self.module.change(number, Some(interest), None);
        }
    }

    pub fn wait(&mut self, timeout: Option<Duration>, tokens: &mut Vec<Token>) -> io::Result<()> {
        match self.module.wait(timeout, &mut self.ready) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        tokens.extend(self.ready.drain(..).filter_map(|fd| Some((*self.watched.get(fd as usize)?)?.0)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn for_each_module(test: impl Fn(FdQueue<u8>, UnixStream, UnixStream)) {
        let native = if cfg!(target_os = "linux") { Mechanism::Epoll } else { Mechanism::Kqueue };
        for mechanism in [native, Mechanism::Poll] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            test(FdQueue::new(mechanism).unwrap(), ours, theirs);
        }
    }

    fn ready(queue: &mut FdQueue<u8>) -> Vec<u8> {
        let mut tokens = Vec::new();
        queue.wait(Some(Duration::ZERO), &mut tokens).unwrap();
        tokens.sort_unstable();
        tokens
    }

    #[test]
    fn input_is_reported_until_it_is_read() {
        for_each_module(|mut queue, mut ours, mut theirs| {
            queue.watch(ours.as_raw_fd(), 1, Interest::Read).unwrap();
            assert!(ready(&mut queue).is_empty());
            theirs.write_all(b"x").unwrap();
            assert_eq!((ready(&mut queue), ready(&mut queue)), (vec![1], vec![1]));
            ours.read_exact(&mut [0]).unwrap();
            assert!(ready(&mut queue).is_empty());
        });
    }

    #[test]
    fn a_watch_can_change_its_interest_and_token() {
        for_each_module(|mut queue, ours, _theirs| {
            queue.watch(ours.as_raw_fd(), 1, Interest::Read).unwrap();
            queue.watch(ours.as_raw_fd(), 2, Interest::Write).unwrap();
            assert_eq!(ready(&mut queue), [2]);
            queue.watch(ours.as_raw_fd(), 3, Interest::Read).unwrap();
            assert!(ready(&mut queue).is_empty());
        });
    }

    #[test]
    fn a_hang_up_is_reported() {
        for_each_module(|mut queue, ours, theirs| {
            queue.watch(ours.as_raw_fd(), 1, Interest::Read).unwrap();
            theirs.shutdown(std::net::Shutdown::Both).unwrap();
            assert_eq!(ready(&mut queue), [1]);
        });
    }

    #[test]
    fn forgetting_one_descriptor_leaves_the_others() {
        for_each_module(|mut queue, ours, theirs| {
            let copy = ours.try_clone().unwrap();
            for (token, fd) in [(1, &ours), (2, &theirs), (3, &copy)] {
                queue.watch(fd.as_raw_fd(), token, Interest::Write).unwrap();
            }
            queue.forget(ours.as_raw_fd(), 1);
            drop(ours);
            assert_eq!(ready(&mut queue), [2, 3]);
            queue.forget(theirs.as_raw_fd(), 9);
            queue.forget(copy.as_raw_fd(), 3);
            assert_eq!(ready(&mut queue), [2]);
        });
    }

    #[test]
    fn a_short_wait_is_not_rounded_down() {
        for_each_module(|mut queue, _ours, _theirs| {
            let (started, span) = (std::time::Instant::now(), Duration::from_micros(900));
            queue.wait(Some(span), &mut Vec::new()).unwrap();
            assert!(started.elapsed() >= span);
        });
    }
}
