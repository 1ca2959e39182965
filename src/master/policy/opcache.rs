//! When a resident or task worker must make way for a restart of opcache.
//!
//! Opcache restarts only once no process uses it, and such a worker uses it for life. One that boots while the restart
//! waits runs without the cache for life.

/// How a worker found opcache at its boot.
#[derive(Clone, Copy)]
pub struct CacheAtBoot {
    /// See `Report::Opcache`.
    pub epoch: u64,
    pub is_used: bool,
}

#[derive(Debug, PartialEq)]
pub enum Staleness {
    Fresh,
    /// It has to go before the restart can come.
    HoldsUpRestart,
    /// It can serve until its replacement is ready.
    Uncached,
}

impl CacheAtBoot {
    pub fn staleness(self, epoch: u64) -> Staleness {
        let is_pending = epoch % 2 == 1;
        match self.is_used {
            true if is_pending && epoch >= self.epoch => Staleness::HoldsUpRestart,
            false if !is_pending && epoch > 0 => Staleness::Uncached,
            _ => Staleness::Fresh,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Staleness::*;
    use super::*;

    #[test]
    fn a_worker_on_cached_code_goes_as_soon_as_a_restart_waits() {
        let worker = CacheAtBoot { epoch: 2, is_used: true };
        assert_eq!([1, 2, 3].map(|epoch| worker.staleness(epoch)), [Fresh, Fresh, HoldsUpRestart]);
    }

    #[test]
    fn a_worker_without_the_cache_is_replaced_only_when_a_new_one_could_have_it() {
        let worker = CacheAtBoot { epoch: 1, is_used: false };
        assert_eq!([1, 2, 3, 4].map(|epoch| worker.staleness(epoch)), [Fresh, Uncached, Fresh, Uncached]);
    }
}
