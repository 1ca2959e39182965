//! The processes that a configuration on trial starts, and when each may start.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use slotmap::SlotMap;

use super::pools::Pools;
use super::scarcity;
use crate::config::Level;
use crate::master::budget::Lease;
use crate::master::ctx::{Ctx, LAST_CHANCE, earliest};
use crate::master::generation::Generation;
use crate::master::ids::{PoolId, TenantId};
use crate::master::pool::{Candidate, Child, Pool, Worker};
use crate::master::tenant::Tenant;
use crate::protocol::Duty;
use crate::sys::socket::SharedFd;
use crate::sys::time::Moment;

/// How long a trial waits for an idle worker that it has retired to be gone.
const ROOM_TIME: Duration = Duration::from_secs(2);
/// The least of the trial's time that a refill gets, however many wait.
const SHORTEST_TURN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Candidates {
    /// The larger of the old and the new.
    pub process_max: Option<usize>,
    proofs: Vec<Proof>,
    refills: Vec<Refill>,
}

/// A worker that shows that its generation can start.
struct Proof {
    candidate: Candidate,
    /// Whether it runs the tenant's code. Otherwise the manager's start is proof enough, where room is short.
    is_needed: bool,
    /// The pool that it is to join, and its place there.
    pool: Option<(PoolId, Lease)>,
    /// Until when it waits for room.
    wait: Option<(Moment, Lease)>,
    /// No room could be made, so it goes as soon as it has booted.
    is_surplus: bool,
}

/// A process that fills the generation's opcache. Nothing that befalls it fails the trial.
struct Refill {
    candidate: Candidate,
    journal: SharedFd,
    until: Moment,
}

/// Old and new workers together have reached twice this limit.
enum Full {
    Pool(PoolId),
    ProcessMax,
}

impl Candidates {
    pub fn add_proof(&mut self, generation: Rc<Generation>, pool: Option<&Pool>, is_needed: bool) {
        let pool = pool.map(|pool| (pool.id(), pool.reserve_place()));
        self.proofs.push(Proof {
            candidate: Candidate::new(generation),
            is_needed,
            pool,
            wait: None,
            is_surplus: false,
        });
    }

    pub fn add_refill(&mut self, generation: Rc<Generation>, journal: SharedFd, until: Moment) {
        self.refills.push(Refill { candidate: Candidate::new(generation), journal, until });
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Candidate> {
        let refills = self.refills.iter_mut().map(|refill| &mut refill.candidate);
        self.proofs.iter_mut().map(|proof| &mut proof.candidate).chain(refills)
    }

    pub fn with(&mut self, is_it: impl Fn(&Child) -> bool) -> Option<&mut Candidate> {
        self.all().find(|candidate| candidate.child().is_some_and(&is_it))
    }

    pub fn tenants(&mut self) -> impl Iterator<Item = TenantId> {
        self.all().map(|candidate| candidate.generation.runtime.tenant)
    }

    /// The names of the pools, each with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (String, String)> {
        let candidates = self.proofs.iter().map(|proof| &proof.candidate);
        candidates.filter_map(|it| it.failure().map(|reason| (it.generation.config.name.clone(), reason.into())))
    }

    pub fn are_done(&self) -> bool {
        self.refills.is_empty() && self.proofs.iter().all(|proof| proof.candidate.is_done())
    }

    /// The workers that have booted, by their pools' names.
    pub fn take_workers(&mut self) -> HashMap<String, Worker> {
        let workers = self.proofs.drain(..).filter_map(|proof| proof.candidate.into_worker());
        workers.map(|worker| (worker.child.generation.config.name.clone(), worker)).collect()
    }

    pub fn dismiss(&mut self, ctx: &mut Ctx) {
        self.all().for_each(|candidate| candidate.dismiss(ctx));
        *self = Self::default();
    }

    pub fn dismiss_those_of(&mut self, pool: &str, ctx: &mut Ctx) {
        let is_its = |candidate: &Candidate| candidate.generation.config.name == pool;
        self.all().filter(|candidate| is_its(candidate)).for_each(|candidate| candidate.dismiss(ctx));
        self.proofs.retain(|proof| !is_its(&proof.candidate));
        self.refills.retain(|refill| !is_its(&refill.candidate));
    }

    /// Starts those that may start, and gives the next deadline.
    pub fn settle(
        &mut self,
        tenants: &mut SlotMap<TenantId, Tenant>,
        pools: &mut Pools,
        ctx: &mut Ctx,
    ) -> Option<Moment> {
        for proof in self.proofs.iter_mut().filter(|proof| proof.is_surplus && proof.candidate.is_done()) {
            proof.candidate.dismiss(ctx);
        }
        for index in 0..self.proofs.len() {
            let candidate = &self.proofs[index].candidate;
            let tenant = tenants.get_mut(candidate.generation.runtime.tenant);
            if let Some(tenant) = tenant.filter(|tenant| candidate.is_waiting() && tenant.takes_orders()) {
                self.start_proof(index, tenant, pools, ctx);
            }
        }
        let of_workers = earliest(self.all().map(|candidate| candidate.settle(ctx)));
        let of_refills = self.settle_refills(tenants, ctx);
        // Once a wait is over, it is a manager or another proof that holds it up.
        let of_waits =
            self.proofs.iter().map(|proof| proof.wait.as_ref().map(|(until, _)| *until).filter(|&at| at > ctx.now));
        earliest(of_waits.chain([of_workers, of_refills]))
    }

    fn start_proof(&mut self, index: usize, tenant: &mut Tenant, pools: &mut Pools, ctx: &mut Ctx) {
        let full = self.make_room(index, pools, ctx);
        let has_surplus = self.proofs.iter().any(|proof| proof.is_surplus && proof.candidate.child().is_some());
        let proof = &mut self.proofs[index];
        if let Some(full) = full {
            if !proof.is_needed {
                return proof.candidate.dismiss(ctx);
            }
            let (until, _) = proof.wait.get_or_insert_with(|| {
                let pool = if let Full::Pool(id) = full { Some(id) } else { None };
                let time = if scarcity::free_place_for_trial(pool, pools, ctx) { ROOM_TIME } else { Duration::ZERO };
                (ctx.now + time, ctx.budget.awaited_workers.lease())
            });
            // Waiting for busy workers would let one pool's stuck requests hold up every pool's reload.
            if ctx.now < *until || has_surplus {
                return;
            }
            proof.is_surplus = true;
        }
        proof.wait = None;
        proof.candidate.start(proof.candidate.generation.duty(false), tenant, ctx);
    }

    /// A worker that has given its proof can make way for another's. Says what is still full after that.
    fn make_room(&mut self, index: usize, pools: &Pools, ctx: &mut Ctx) -> Option<Full> {
        let Proof { candidate, pool, .. } = &self.proofs[index];
        let pool = pool.as_ref().and_then(|(id, _)| pools.get(*id));
        if let Some(pool) = pool.filter(|pool| !pool.has_place_for(&candidate.generation.config)) {
            return Some(Full::Pool(pool.id()));
        } else if self.process_max.is_none_or(|limit| ctx.budget.old_and_new_workers.count() < 2 * limit) {
            return None;
        }
        let mut others = self.proofs.iter_mut().map(|proof| &mut proof.candidate);
        let Some(proven) = others.find(|other| other.is_done() && other.child().is_some()) else {
            return Some(Full::ProcessMax);
        };
        proven.dismiss(ctx);
        None
    }

    /// One for each core runs at a time, so that the old generation keeps its share of them. Each gets a fair part
    /// of the time that is left.
    fn settle_refills(&mut self, tenants: &mut SlotMap<TenantId, Tenant>, ctx: &mut Ctx) -> Option<Moment> {
        // One that has begun stops by itself, and is better not killed while it changes the cache.
        let end =
            |refill: &Refill| if refill.candidate.is_waiting() { refill.until } else { refill.until + LAST_CHANCE };
        let now = ctx.now;
        let is_over = |it: &mut Refill| it.candidate.is_done() || it.candidate.failure().is_some() || now >= end(it);
        for mut refill in self.refills.extract_if(.., is_over) {
            if !refill.candidate.is_done() {
                refill.candidate.generation.say(Level::Notice, "its opcache was not filled to the end", ctx);
            }
            refill.candidate.dismiss(ctx);
        }
        let mut running = self.refills.iter().filter(|refill| !refill.candidate.is_waiting()).count();
        let rounds = self.refills.len().div_ceil(ctx.budget.cores()) as u32;
        for Refill { candidate, journal, until } in self.refills.iter_mut().filter(|it| it.candidate.is_waiting()) {
            let tenant = tenants.get_mut(candidate.generation.runtime.tenant);
            if let Some(tenant) = tenant.filter(|tenant| running < ctx.budget.cores() && tenant.takes_orders()) {
                *until = (now + ((*until - now) / rounds).max(SHORTEST_TURN)).min(*until);
                candidate.start(Duty::Refill { journal: (&*journal).into(), until: *until }, tenant, ctx);
                running += 1;
            }
        }
        self.refills.retain(|refill| refill.candidate.failure().is_none());
        earliest(self.refills.iter().map(|refill| Some(end(refill))))
    }
}
