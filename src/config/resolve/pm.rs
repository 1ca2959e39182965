//! The `pm.*` directives that size a pool.

use std::time::Duration;

use super::{Checker, positive, unless_zero};
use crate::config::forms::{DispatchMode, OverloadMode, PmMode};
use crate::config::schema::PoolSettings;
use crate::config::{Level, Mode, ProcessManager};

/// The cap of an `auto` pool that is given none.
const MOST_AUTO_WORKERS: usize = 1024;

impl Checker<'_> {
    pub(super) fn process_manager(&mut self, settings: &mut PoolSettings) -> ProcessManager {
        if settings.pm.value.is_none() {
            let text = "the process manager is missing (static, dynamic or ondemand)";
            self.say(Level::Alert, settings.pm.origin, text, "there is also auto, which needs no numbers");
        }
        let max_children = positive(settings.max_children.get());
        let is_auto = settings.pm.get() == PmMode::Auto;
        if max_children.is_none() && !(is_auto && settings.max_children.get() == 0) {
            self.alert(settings.max_children.origin, "pm.max_children must be a positive value");
        } else if max_children.is_none() && settings.dispatch_mode.get() == DispatchMode::Affinity {
            let text = "dispatch.mode = affinity needs pm.max_children, since it spreads the keys over so many workers";
            self.error(settings.dispatch_mode.origin, text);
        }
        // A worker counts as two processes, and as many are left for what it starts.
        let for_limit = (settings.limit_processes.get().0 as usize).checked_sub(1).map(|count| (count / 4).max(1));
        let fallback = if is_auto { for_limit.unwrap_or(usize::MAX).min(MOST_AUTO_WORKERS) } else { 1 };
        let mode = match settings.pm.get() {
            PmMode::Static => Mode::Static,
            PmMode::Dynamic => self.dynamic(settings, max_children).unwrap_or(Mode::Static),
            PmMode::Ondemand => Mode::Ondemand { idle_timeout: self.idle_timeout(settings) },
            PmMode::Auto => Mode::Auto { idle_timeout: self.idle_timeout(settings), has_cap: max_children.is_some() },
        };
        for (name, time) in [("pm.drain_timeout", &settings.drain_timeout), ("pm.wedged_after", &settings.wedged_after)]
        {
            if time.get().0.is_zero() {
                self.error(time.origin, format!("{name} must be greater than 0s"));
            }
        }
        ProcessManager {
            mode,
            max_children: max_children.unwrap_or(fallback),
            sheds: settings.overload.value.map_or(is_auto, |mode| mode == OverloadMode::Shed),
            max_requests: positive(settings.max_requests.get()).map(|count| count as u64),
            max_memory: Some(settings.max_memory.get().0).filter(|&bytes| bytes > 0),
            max_queue_time: unless_zero(settings.max_queue_time.get().0),
            drain_timeout: settings.drain_timeout.get().0,
            cache_idle_timeout: unless_zero(settings.cache_idle_timeout.get().0),
        }
    }

    fn idle_timeout(&mut self, settings: &PoolSettings) -> Duration {
        let time = settings.idle_timeout.get().0;
        if time.is_zero() {
            self.alert(settings.idle_timeout.origin, "pm.process_idle_timeout(0s) must be greater than 0s");
        }
        time
    }

    fn dynamic(&mut self, settings: &mut PoolSettings, max_children: Option<usize>) -> Option<Mode> {
        let [min_spare, max_spare] =
            [("min", &settings.min_spare), ("max", &settings.max_spare)].map(|(end, setting)| {
                if setting.get() <= 0 {
                    self.alert(
                        setting.origin,
                        format!("pm.{end}_spare_servers({}) must be a positive value", setting.get()),
                    );
                }
                positive(setting.get())
            });
        let start =
            min_spare.zip(max_spare).and_then(|(min, max)| self.start_servers(settings, min, max, max_children));
        let max_spawn_rate = positive(settings.max_spawn_rate.get());
        if max_spawn_rate.is_none() {
            self.alert(settings.max_spawn_rate.origin, "pm.max_spawn_rate must be a positive value");
        }
        Some(Mode::Dynamic {
            start: start?,
            min_spare: min_spare?,
            max_spare: max_spare?,
            max_spawn_rate: max_spawn_rate?,
        })
    }

    fn start_servers(
        &mut self,
        settings: &mut PoolSettings,
        min: usize,
        max: usize,
        max_children: Option<usize>,
    ) -> Option<usize> {
        let (min_text, max_text) = (format!("pm.min_spare_servers({min})"), format!("pm.max_spare_servers({max})"));
        if let Some(children) = max_children.filter(|&children| min.max(max) > children) {
            let origin = if max > children { settings.max_spare.origin } else { settings.min_spare.origin };
            self.alert(origin, format!("{min_text} and {max_text} cannot be greater than pm.max_children({children})"));
            return None;
        }
        if max < min {
            self.alert(settings.max_spare.origin, format!("{max_text} must not be less than {min_text}"));
            return None;
        }
        let start = positive(settings.start_servers.get()).unwrap_or_else(|| {
            let start = min.midpoint(max);
            self.notice(&format!("pm.start_servers is not set. It's been set to {start}."));
            settings.start_servers.value = Some(start as i32);
            start
        });
        if !(min..=max).contains(&start) {
            let text =
                format!("pm.start_servers({start}) must not be less than {min_text} and not greater than {max_text}");
            self.alert(settings.start_servers.origin, text);
        }
        Some(start)
    }
}
