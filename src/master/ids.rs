//! Names for the master's parts and their descriptors. One that has outlived its part finds nothing.

use slotmap::new_key_type;

use crate::log::line::Stream;
use crate::protocol::WorkerId;

new_key_type! {
    pub struct PoolId;
    pub struct TenantId;
    pub struct TemplateId;
    pub struct ConnectionId;
    pub struct FeedId;
    pub struct ClientId;
    pub struct TaskId;
}

/// Whom a ready descriptor is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    Signals,
    Pool(PoolId, PoolToken),
    Candidate(WorkerId, Source),
    Tenant(TenantId, Source),
    Template(TemplateId, Source),
    AccessFeed(FeedId),
    Service(Service),
    Client(ClientId),
    Loader,
    Predecessor,
    Successor,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PoolToken {
    Listener(Port),
    ReadySet,
    Connection(ConnectionId),
    Worker(WorkerId, Source),
}

/// The ways by which a worker, a manager or a template speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Channel,
    Output(Stream),
}

/// A pool's `listen` and `pm.status_listen`.
#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Requests,
    Status,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Control,
    Monitor,
}

/// Who has a worker.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Pool(PoolId),
    /// The configuration that is being tried.
    Trial,
}

impl Owner {
    pub fn token(self, worker: WorkerId, source: Source) -> Token {
        match self {
            Self::Pool(pool) => Token::Pool(pool, PoolToken::Worker(worker, source)),
            Self::Trial => Token::Candidate(worker, source),
        }
    }
}
