//! A pretend new master. It takes over or fails, and then answers every request at once.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use super::client::reply;
use super::ledger::Ledger;
use super::machine::Step;
use super::worker::{Arrival, read_head};
use crate::fastcgi::Decoder;
use crate::master::host::listener::Listener;
use crate::protocol::handover::{Takeover, ToPredecessor};
use crate::sys::socket;
use crate::sys::time::Moment;

pub struct Successor {
    channel: ToPredecessor,
    listeners: Vec<OwnedFd>,
    /// When it gives its verdict, and the addresses that it takes. With none it fails.
    verdict: Option<(Moment, BTreeSet<String>)>,
    connections: Vec<(OwnedFd, Decoder)>,
}

impl Successor {
    pub fn new(channel: ToPredecessor, listeners: &[Rc<Listener>], fails: bool, ready_at: Moment) -> Self {
        let addresses = listeners.iter().filter(|_| !fails).map(|listener| listener.address.to_string()).collect();
        let listeners = listeners.iter().map(|listener| listener.as_fd().try_clone_to_owned().unwrap()).collect();
        Self { channel, listeners, verdict: Some((ready_at, addresses)), connections: Vec::new() }
    }

    pub fn step(&mut self, now: Moment, ledger: &mut Ledger) -> Step {
        match self.verdict.take_if(|(ready_at, _)| now >= *ready_at) {
            Some((_, addresses)) if addresses.is_empty() => {
                let _ = self.channel.send(&Err("it fails".into()));
                Step::Ended(0)
            }
            Some((_, addresses)) => {
                let _ = self.channel.send(&Ok(Takeover { addresses, unwanted: Vec::new() }));
                Step::Acted
            }
            None if self.verdict.is_some() => Step::Waits(self.verdict.as_ref().map(|(ready_at, _)| *ready_at)),
            None => self.serve(ledger),
        }
    }

    fn serve(&mut self, ledger: &mut Ledger) -> Step {
        let mut step = Step::Waits(None);
        while let Ok(passed) = self.channel.receive() {
            let mut decoder = Decoder::default();
            decoder.feed(&passed.bytes);
            self.connections.push((passed.connection.into_owned().unwrap(), decoder));
            step = Step::Acted;
        }
        for listener in &self.listeners {
            self.connections
                .extend(std::iter::from_fn(|| Some((socket::accept(listener).ok()?.0, Decoder::default()))));
        }
        self.connections.retain_mut(|(fd, decoder)| match read_head(fd, decoder) {
            Arrival::Request { number, .. } => {
                ledger.begin(number);
                decoder.end_request();
                step = Step::Acted;
                socket::send(&*fd, &reply(200, Some(number))).is_ok()
            }
            Arrival::NotYet => true,
            Arrival::Closed => false,
        });
        step
    }
}
