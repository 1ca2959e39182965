//! What a tenant shares with the generations that run in it.

use std::cell::{Cell, RefCell};

use super::opcache::Opcache;
use crate::master::ids::TenantId;
use crate::protocol::PhpFacts;

/// A tenant lasts for as long as a pool or a worker holds this.
pub struct Runtime {
    pub tenant: TenantId,
    pub facts: RefCell<PhpFacts>,
    pub opcache: RefCell<Opcache>,
    /// Whether its opcache is filled from the journals of the tenant before it.
    pub is_refilled: Cell<bool>,
}
