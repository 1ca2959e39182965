//! Limits how often something that others can cause at will is logged.

use std::time::Duration;

use crate::sys::time::Moment;

const WINDOW: Duration = Duration::from_secs(10);

/// Lets `LIMIT` messages through in ten seconds.
#[derive(Default)]
pub struct Throttle<const LIMIT: u64> {
    window_ends: Moment,
    seen: u64,
}

impl<const LIMIT: u64> Throttle<LIMIT> {
    /// The text to log, if any. The first of a new window says how many were left out of the last.
    pub fn pass(&mut self, now: Moment, text: &str) -> Option<String> {
        let mut skipped = 0;
        if now >= self.window_ends {
            (skipped, self.seen, self.window_ends) = (self.seen.saturating_sub(LIMIT), 0, now + WINDOW);
        }
        self.seen += 1;
        (self.seen <= LIMIT).then(|| match skipped {
            0 => text.into(),
            _ => format!("{text} ({skipped} earlier messages were left out)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_counted() {
        let (mut throttle, start) = (Throttle::<2>::default(), Moment(1));
        assert_eq!((0..10).filter_map(|_| throttle.pass(start, "x")).count(), 2);
        assert_eq!(throttle.pass(start + WINDOW, "x").unwrap(), "x (8 earlier messages were left out)");
    }
}
