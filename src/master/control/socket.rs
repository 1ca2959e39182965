//! Connections to the control socket and the monitor: one request, one response, each within caps.

use std::collections::HashSet;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::geteuid;
use slotmap::SlotMap;

use super::command::{Answer, Command};
use super::selection::Caller;
use crate::config::{Address, Config, Level};
use crate::event::Interest;
use crate::master::acceptor::Acceptor;
use crate::master::ctx::{Ctx, earliest};
use crate::master::host::listener::{Listener, Terms};
use crate::master::ids::{ClientId, Service, Token};
use crate::master::poller::Watched;
use crate::monitor::{self, Parsed};
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};

/// For each service.
const MAX_CLIENTS: usize = 64;
/// For each of `control.users`, beside those.
const MAX_GUEST_CLIENTS: usize = 4;
const MAX_REQUEST: usize = 16 * 1024;
/// For the request to come, and again for the response to be taken.
const CLIENT_TIME: Duration = Duration::from_secs(5);
const TRACE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Control {
    /// In the order of `Service`.
    acceptors: [Option<Acceptor>; 2],
    clients: SlotMap<ClientId, Client>,
    /// The `control.users` of all pools.
    guests: HashSet<u32>,
}

struct Client {
    fd: Watched<OwnedFd>,
    service: Service,
    caller: Caller,
    stage: Stage,
    accepted: Moment,
}

enum Stage {
    Reading {
        request: Vec<u8>,
        until: Moment,
    },
    /// For a reload or a stop, which have deadlines of their own.
    Waiting,
    AwaitingTraces {
        missing: usize,
        text: String,
        until: Moment,
    },
    Writing {
        unsent: Vec<u8>,
        until: Moment,
    },
    /// The response is out. Closing with input unread could reset the connection under it.
    Closing {
        until: Moment,
    },
}

pub enum Request {
    Command(Command, Caller),
    Page(monitor::Request),
}

impl Stage {
    fn deadline(&self) -> Option<Moment> {
        match *self {
            Self::Waiting => None,
            Self::Reading { until, .. }
            | Self::AwaitingTraces { until, .. }
            | Self::Writing { until, .. }
            | Self::Closing { until } => Some(until),
        }
    }
}

impl Control {
    /// Opens the control socket to the users that this configuration names, or closes it to all others.
    pub fn admit_guests(&mut self, config: &Config, socket: Option<&Rc<Listener>>, ctx: &mut Ctx) {
        self.guests = config.pools.iter().flat_map(|pool| pool.control_users.clone()).collect();
        let terms = Terms::with_mode(if self.guests.is_empty() { 0o600 } else { 0o666 });
        if let Some(Err(reason)) = socket.map(|socket| socket.apply(&terms)) {
            ctx.logs.say(Level::Warning, reason);
        }
    }

    /// `None` for a peer that is to be turned away. The file's mode may have changed since it connected.
    fn identify(&self, connection: &OwnedFd, is_abstract: bool) -> Option<Caller> {
        let user =
            socket::peer_user(connection).filter(|_| !is_abstract || socket::shares_root_directory(connection))?;
        if user.is_root() || user == geteuid() {
            return Some(Caller::Operator);
        }
        let guest = Caller::Guest(user.as_raw());
        let has_room = self.clients.values().filter(|client| client.caller == guest).count() < MAX_GUEST_CLIENTS;
        (has_room && self.guests.contains(&user.as_raw())).then_some(guest)
    }

    /// Accepts on these listeners from now on, ends what is overdue, and gives the next deadline.
    pub fn settle(&mut self, listeners: &[Option<Rc<Listener>>; 2], ctx: &Ctx) -> Option<Moment> {
        let mut deadline = None;
        for service in [Service::Control, Service::Monitor] {
            let acceptor = &mut self.acceptors[service as usize];
            Acceptor::replace(acceptor, listeners[service as usize].as_ref(), Token::Service(service), &ctx.poller);
            deadline = earliest([deadline, acceptor.as_mut().and_then(|it| it.settle(Some(Interest::Read), ctx.now))]);
        }
        let is_overdue = |client: &Client| client.stage.deadline().is_some_and(|until| ctx.now >= until);
        let overdue: Vec<_> = self.clients.iter().filter(|(_, client)| is_overdue(client)).map(|(id, _)| id).collect();
        for id in overdue {
            if let Some(Stage::AwaitingTraces { missing, text, .. }) = self.clients.get(id).map(|client| &client.stage)
            {
                self.answer(id, &Answer::success(format!("{text}{missing} busy workers gave no stack in time\n")), ctx);
            } else {
                self.clients.remove(id);
            }
        }
        earliest(self.clients.values().map(|client| client.stage.deadline()).chain([deadline]))
    }

    /// Gives the new clients, whose requests may be there already.
    pub fn accept(&mut self, service: Service, ctx: &Ctx) -> Vec<ClientId> {
        let Some(acceptor) = &mut self.acceptors[service as usize] else { return Vec::new() };
        let mut new_clients = Vec::new();
        let is_abstract = matches!(acceptor.listener().address, Address::Abstract(_));
        for (fd, _) in acceptor.accept(MAX_CLIENTS / 4, ctx.now).0 {
            let caller =
                if service == Service::Control { self.identify(&fd, is_abstract) } else { Some(Caller::Operator) };
            let Some(caller) = caller else { continue };
            self.make_room(service, caller);
            new_clients.extend(self.clients.try_insert_with_key(|id| {
                let stage = Stage::Reading { request: Vec::new(), until: ctx.now + CLIENT_TIME };
                ctx.poller.add_for_input(fd, Token::Client(id)).map(|fd| Client {
                    fd,
                    service,
                    caller,
                    stage,
                    accepted: ctx.now,
                })
            }));
        }
        new_clients
    }

    /// The oldest makes way, so that silent connections cannot lock a probe out.
    fn make_room(&mut self, service: Service, caller: Caller) {
        let others = || self.clients.iter().filter(|(_, client)| (client.service, client.caller) == (service, caller));
        let passive =
            others().filter(|(_, client)| !matches!(client.stage, Stage::Waiting | Stage::AwaitingTraces { .. }));
        if let Some((oldest, _)) = passive.min_by_key(|(_, client)| client.accepted)
            && others().count() >= MAX_CLIENTS
        {
            self.clients.remove(oldest);
        }
    }

    /// Gives the client's request once that is complete. It then waits for its response.
    pub fn on_ready(&mut self, id: ClientId, ctx: &mut Ctx) -> Option<Request> {
        let client = self.clients.get_mut(id)?;
        if matches!(client.stage, Stage::Writing { .. }) {
            self.write(id);
            return None;
        }
        let request = match (socket::receive(&client.fd, &mut ctx.scratch[..MAX_REQUEST]), &mut client.stage) {
            (Ok(count @ 1..), Stage::Reading { request, .. }) => {
                request.extend_from_slice(&ctx.scratch[..count]);
                request
            }
            (Ok(1..), _) => return None,
            (Err(error), _) if would_block(&error) => return None,
            _ => {
                self.clients.remove(id);
                return None;
            }
        };
        let parsed = match client.service {
            Service::Monitor => match monitor::parse(request) {
                Parsed::Ready(page) => Ok(Request::Page(page)),
                _ => return None,
            },
            Service::Control if !request.ends_with(b"\n") && request.len() <= MAX_REQUEST => return None,
            Service::Control => serde_json::from_slice(request).map(|command| Request::Command(command, client.caller)),
        };
        client.stage = Stage::Waiting;
        if let Err(error) = &parsed {
            self.answer(id, &Answer::failure(format!("this master does not understand the command: {error}")), ctx);
        }
        parsed.ok()
    }

    pub fn answer(&mut self, id: ClientId, answer: &Answer, ctx: &Ctx) {
        self.respond(id, format!("{}\n", serde_json::json!(answer)).into_bytes(), ctx);
    }

    pub fn answer_all(&mut self, clients: &[ClientId], answer: &Answer, ctx: &Ctx) {
        for &id in clients {
            self.answer(id, answer, ctx);
        }
    }

    pub fn respond(&mut self, id: ClientId, response: Vec<u8>, ctx: &Ctx) {
        if let Some(client) = self.clients.get_mut(id) {
            client.stage = Stage::Writing { unsent: response, until: ctx.now + CLIENT_TIME };
            self.write(id);
        }
    }

    fn write(&mut self, id: ClientId) {
        let Some(Client { fd, stage, .. }) = self.clients.get_mut(id) else { return };
        let Stage::Writing { unsent, until } = stage else { return };
        match socket::send(&*fd, unsent) {
            Ok(count) => drop(unsent.drain(..count)),
            Err(error) if would_block(&error) => {}
            Err(_) => return drop(self.clients.remove(id)),
        }
        let mut interest = Interest::Write;
        if unsent.is_empty() {
            socket::shutdown(&*fd, Shutdown::Write);
            (*stage, interest) = (Stage::Closing { until: *until }, Interest::Read);
        }
        // After a failure, its deadline ends it.
        let _ = fd.wait_for(Some(interest));
    }

    pub fn await_traces(&mut self, id: ClientId, count: usize, ctx: &Ctx) {
        if let Some(client) = self.clients.get_mut(id) {
            client.stage = Stage::AwaitingTraces { missing: count, text: String::new(), until: ctx.now + TRACE_TIME };
        }
    }

    pub fn add_trace(&mut self, id: ClientId, trace: &str, ctx: &Ctx) {
        let Some(Client { stage: Stage::AwaitingTraces { missing, text, .. }, .. }) = self.clients.get_mut(id) else {
            return;
        };
        *text += &format!("{trace}\n");
        *missing -= 1;
        if *missing == 0 {
            let answer = Answer::success(std::mem::take(text));
            self.answer(id, &answer, ctx);
        }
    }

    /// Stops listening, and answers the clients that wait for the end.
    pub fn finish(mut self, ctx: &Ctx) {
        self.acceptors = Default::default();
        let waiting = self.clients.iter().filter(|(_, client)| matches!(client.stage, Stage::Waiting));
        self.answer_all(&waiting.map(|(id, _)| id).collect::<Vec<_>>(), &Answer::success("stopped\n"), ctx);
    }
}
