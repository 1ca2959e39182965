//! The section `[*]`, whose lines count in each pool that does not set the same itself.

use super::{Assignment, Purpose, Reader, Scope};
use crate::config::schema::POOL;

pub const DEFAULTS: &str = "*";

impl Reader<'_> {
    /// Until now it has been read as a pool, so that each mistake in it is reported once.
    pub(super) fn apply_defaults(&mut self) {
        let pools = &mut self.document.pools;
        let Some(at) = pools.iter().position(|pool| pool.name == DEFAULTS).filter(|_| self.purpose == Purpose::Run)
        else {
            return;
        };
        pools.remove(at);
        // The kind says which of the others apply.
        let mut defaults = std::mem::take(&mut self.defaults);
        defaults.sort_by_key(|assignment| POOL[assignment.index].name != "worker.kind");
        self.report.is_muted = true;
        for number in 0..self.document.pools.len() {
            self.give_defaults_to(number, &defaults);
        }
        self.report.is_muted = false;
    }

    fn give_defaults_to(&mut self, number: usize, defaults: &[Assignment]) {
        let pool = &mut self.document.pools[number];
        pool.rows.end_own();
        let own: Vec<_> = pool.settings.slots().map(|(_, slot)| slot.origin().place.is_some()).collect();
        let has_own_php = pool.settings.php_version.is_set() || pool.settings.php_binary.is_set();
        for assignment in defaults {
            let (directive, place) = (&POOL[assignment.index], assignment.place);
            let is_overridden = match directive.name {
                "php.version" | "php.binary" => has_own_php,
                _ => own[assignment.index] && !directive.takes_brackets(),
            };
            let kind = self.document.pools[number].settings.kind.get();
            if is_overridden || directive.kinds.is_some_and(|kinds| !kinds.contains(&kind)) {
                continue;
            } else if !self.spend(assignment.length(), Some(place)) {
                return;
            }
            self.assign(Scope::Pool(number), assignment.clone());
        }
    }
}
