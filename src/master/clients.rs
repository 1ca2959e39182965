//! Connections to the control socket and the monitor: one request, one response, each within caps.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use super::listener::Listener;
use super::{Answer, ClientId, Master, RETRY, Timer, Token, set_watched};
use crate::event::Interest;
use crate::monitor::{self, Parsed};
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};

const MAX_CLIENTS: usize = 64;
const MAX_REQUEST: usize = 16 * 1024;
/// For the request to come, and again for the response to be taken.
const CLIENT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Control,
    Monitor,
}

pub enum Stage {
    Reading,
    AwaitingReload,
    AwaitingStop,
    AwaitingTraces {
        missing: usize,
        text: String,
    },
    Writing {
        sent: usize,
    },
    /// The response is out. Closing with input unread could reset the connection under it.
    Closing,
}

pub struct Client {
    fd: OwnedFd,
    service: Service,
    pub stage: Stage,
    /// The request, and then the response.
    bytes: Vec<u8>,
    accepted: Moment,
}

impl Master {
    pub(super) fn replace_services(&mut self, services: [Option<Rc<Listener>>; 2]) {
        std::mem::replace(&mut self.services, services).iter().flatten().for_each(|listener| self.fds.forget(listener));
        self.watch_services();
    }

    /// During an upgrade, clients wait in the backlog for whichever master comes out of it.
    pub(super) fn watch_services(&mut self) {
        for (service, listener) in [Service::Control, Service::Monitor].into_iter().zip(&self.services) {
            let watched = !self.succession.is_handing_over();
            listener.iter().for_each(|listener| set_watched(&mut self.fds, listener, Token::Service(service), watched));
        }
    }

    pub(super) fn accept_clients(&mut self, service: Service) {
        let Some(listener) = self.services[service as usize].clone().filter(|_| !self.succession.is_handing_over())
        else {
            return;
        };
        let (accepted, error) = listener.accept(MAX_CLIENTS / 4);
        if error.is_some() {
            self.fds.forget(&listener);
            self.timers.set_by(Timer::Services, self.now + RETRY);
        }
        for (fd, _) in accepted {
            // The oldest makes way, so that silent connections cannot lock a probe out.
            let others = || self.clients.iter().filter(|(_, client)| client.service == service);
            let is_passive =
                |client: &Client| matches!(client.stage, Stage::Reading | Stage::Writing { .. } | Stage::Closing);
            let oldest = others()
                .filter(|(_, client)| is_passive(client))
                .min_by_key(|(_, client)| client.accepted)
                .map(|(id, _)| id);
            if let Some(oldest) = oldest.filter(|_| others().count() >= MAX_CLIENTS) {
                self.close_client(oldest);
            }
            let id = self.clients.insert(Client {
                fd,
                service,
                stage: Stage::Reading,
                bytes: Vec::new(),
                accepted: self.now,
            });
            set_watched(&mut self.fds, &self.clients[id].fd, Token::Client(id), true);
            self.timers.set(Timer::Client(id), self.now + CLIENT_TIME);
            self.on_client(id);
        }
    }

    pub(super) fn on_client(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(id) else { return };
        if let Stage::Writing { sent } = &mut client.stage {
            match socket::send(&client.fd, &client.bytes[*sent..]) {
                Ok(count) => *sent += count,
                Err(error) if would_block(&error) => {}
                Err(_) => return self.close_client(id),
            }
            let is_done = *sent == client.bytes.len();
            if is_done {
                socket::shutdown(&client.fd, Shutdown::Write);
                (client.stage, client.bytes) = (Stage::Closing, Vec::new());
            }
            let _ =
                self.fds.watch(&client.fd, Token::Client(id), if is_done { Interest::Read } else { Interest::Write });
            return;
        }
        match socket::receive(&client.fd, &mut self.scratch[..MAX_REQUEST]) {
            Ok(count @ 1..) if matches!(client.stage, Stage::Reading) => {
                client.bytes.extend_from_slice(&self.scratch[..count])
            }
            Ok(1..) => return,
            Err(error) if would_block(&error) => return,
            _ => return self.close_client(id),
        }
        if client.service == Service::Monitor {
            if let Parsed::Ready(request) = monitor::parse(&client.bytes) {
                let response = request.respond(request.needs_overview().then(|| self.overview(None, true)).as_ref());
                self.send_response(id, response);
            }
        } else if client.bytes.ends_with(b"\n") || client.bytes.len() > MAX_REQUEST {
            let command = serde_json::from_slice(&client.bytes);
            self.timers.cancel(Timer::Client(id));
            match command {
                Ok(command) => self.obey(id, command),
                Err(error) => {
                    self.respond(id, &Answer::failure(&format!("this master does not understand the command: {error}")))
                }
            }
        }
    }

    pub(super) fn respond(&mut self, id: ClientId, answer: &Answer) {
        self.send_response(id, format!("{}\n", serde_json::json!(answer)).into_bytes());
    }

    fn send_response(&mut self, id: ClientId, response: Vec<u8>) {
        let Some(client) = self.clients.get_mut(id) else { return };
        (client.stage, client.bytes) = (Stage::Writing { sent: 0 }, response);
        self.timers.set(Timer::Client(id), self.now + CLIENT_TIME);
        self.on_client(id);
    }

    pub(super) fn on_client_deadline(&mut self, id: ClientId) {
        match self.clients.get_mut(id).map(|client| &mut client.stage) {
            Some(Stage::AwaitingTraces { missing, text }) => {
                let answer = Answer::success(&format!("{text}{missing} busy workers gave no stack in time\n"));
                self.respond(id, &answer);
            }
            _ => self.close_client(id),
        }
    }

    fn close_client(&mut self, id: ClientId) {
        self.timers.cancel(Timer::Client(id));
        self.clients.remove(id).inspect(|client| self.fds.forget(&client.fd));
    }
}
