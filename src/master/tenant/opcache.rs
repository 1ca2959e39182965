//! When a resident or task worker must make way for a restart of opcache.
//!
//! Opcache restarts only once no process uses it, and such a worker uses it for life. One that boots while the restart
//! waits runs without the cache for life.

use std::time::Duration;

use crate::master::budget::{Lease, Tally};
use crate::status::OpcacheUse;
use crate::sys::time::Moment;

/// How often a worker is replaced for no other reason than that its boot may bring the restart.
const PROMPT_INTERVAL: Duration = Duration::from_secs(30);

/// A tenant's cache, as its workers report it.
#[derive(Default)]
pub struct Opcache {
    pub figures: Option<OpcacheUse>,
    /// See `Report::Opcache`.
    epoch: u64,
    /// The workers that use it for life.
    holders: Tally,
    next_prompt: Moment,
}

/// How a worker found opcache at its boot.
pub struct CacheAtBoot {
    epoch: u64,
    /// `None` if it runs without the cache.
    hold: Option<Lease>,
}

#[derive(Debug, PartialEq)]
pub enum Staleness {
    Fresh,
    /// It has to go before the restart can come.
    HoldsUpRestart,
    /// It runs without the cache, and so would a replacement.
    AwaitsRestart,
    /// It runs without the cache, and can serve until its replacement is ready.
    Uncached,
}

impl Opcache {
    fn is_restart_pending(&self) -> bool {
        self.epoch % 2 == 1
    }

    /// Says whether a restart has been scheduled or has come.
    pub fn update(&mut self, figures: Option<OpcacheUse>, epoch: u64) -> bool {
        self.figures = figures;
        let is_news = epoch > self.epoch;
        if is_news {
            (self.epoch, self.next_prompt) = (epoch, Moment::default());
        }
        is_news
    }

    pub fn boot(&self, epoch: u64, is_used: bool) -> CacheAtBoot {
        CacheAtBoot { epoch, hold: is_used.then(|| self.holders.lease()) }
    }

    pub fn staleness(&self, worker: &CacheAtBoot) -> Staleness {
        match (worker.hold.is_some(), self.is_restart_pending()) {
            (true, true) if self.epoch >= worker.epoch => Staleness::HoldsUpRestart,
            (false, true) => Staleness::AwaitsRestart,
            (false, false) if self.epoch > 0 => Staleness::Uncached,
            _ => Staleness::Fresh,
        }
    }

    /// The restart comes only when PHP starts a request, which such workers do only as they boot. This says whether
    /// one should boot for that.
    pub fn take_prompt(&mut self, now: Moment) -> bool {
        let is_due = self.is_restart_pending() && self.holders.count() == 0 && now >= self.next_prompt;
        if is_due {
            self.next_prompt = now + PROMPT_INTERVAL;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::Staleness::*;
    use super::*;

    fn over_epochs<const N: usize>(epochs: [u64; N], boot_epoch: u64, is_used: bool) -> [Staleness; N] {
        let mut cache = Opcache::default();
        let worker = cache.boot(boot_epoch, is_used);
        epochs.map(|epoch| {
            cache.update(None, epoch);
            cache.staleness(&worker)
        })
    }

    #[test]
    fn a_worker_on_cached_code_goes_as_soon_as_a_restart_waits() {
        assert_eq!(over_epochs([1, 2, 3], 2, true), [Fresh, Fresh, HoldsUpRestart]);
    }

    #[test]
    fn a_worker_without_the_cache_is_replaced_only_when_a_new_one_could_have_it() {
        assert_eq!(over_epochs([1, 2, 3, 4], 1, false), [AwaitsRestart, Uncached, AwaitsRestart, Uncached]);
    }

    #[test]
    fn a_restart_is_prompted_once_its_last_holder_has_gone() {
        let (mut cache, now) = (Opcache::default(), Moment(1));
        let holder = cache.boot(0, true);
        cache.update(None, 1);
        assert!(!cache.take_prompt(now));
        drop(holder);
        assert_eq!([now, now, now + PROMPT_INTERVAL].map(|now| cache.take_prompt(now)), [true, false, true]);
    }
}
