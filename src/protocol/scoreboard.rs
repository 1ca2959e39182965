//! One worker's page of shared memory. The master reads it as untrusted: any bits are a valid scoreboard.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::claim::{AvailabilityWord, RequestWord};
use crate::fastcgi::Failure;
use crate::shareable;
use crate::status::{BUCKET_BOUNDS, Histogram, Stage, Totals, excerpt};
use crate::sys::time::{CpuTime, Moment};

/// How far the reply on the worker's current connection has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    NoRequest,
    Unsent,
    Started,
    Ended,
}

/// The worker has counted and logged its request, so the master need not if it dies now.
pub const COUNTED: u32 = 1;

shareable! {
    pub struct Scoreboard {
        pub availability: AvailabilityWord,
        reply: AtomicU32,
        retire: AtomicU32,
        /// Set by the master while a retired worker is to put off its exit.
        pub lingers: AtomicU32,
        /// Set by the master to keep the worker off the ready set.
        pub standby: AtomicU32,
        /// Set by the master while jobs wait, which is when it needs to hear that the worker is idle.
        pub wanted: AtomicU32,
        trace_wanted: AtomicU32,
        /// The kernel's id of the thread that takes orders while a script runs.
        pub signal_thread: AtomicU32,
        /// The number of the request that must end, above the status to answer it with.
        expiry: AtomicU64,
        pub request: RequestWord,
        /// The slot that the worker last went to claim.
        pub slot: AtomicU64,
        finishing: AtomicU32,
        pub request_id: AtomicU32,
        pub asked_to_keep: AtomicU32,
        /// Set by the master when the pool is closing, so that kept connections should end.
        pub closing: AtomicU32,
        /// Whether the connection could take another request if the worker died now.
        pub reusable: AtomicU32,
        /// The status that fpm answered with in the script's place.
        pub failure: AtomicU32,
        /// Set by the master while it may hold an unfinished line of the worker's stderr.
        pub line_open: AtomicU32,
        /// The status of a reply that ended before its request did, or `COUNTED`; 0 until either.
        pub outcome: AtomicU32,
        pub requests: AtomicU64,
        samples: AtomicU64,
        sampled_cpu: AtomicU64,
        sampled_cost: AtomicU64,
        pub started: AtomicU64,
        pub ended: AtomicU64,
        pub content_length: AtomicU64,
        pub last_cpu_micros: AtomicU64,
        pub last_memory: AtomicU64,
        pub peak_memory: AtomicU64,
        replies: [AtomicU64; 5],
        waiting: Tally,
        running_time: Tally,
        pub method: Text<2>,
        pub user: Text<4>,
        /// `SCRIPT_NAME`, which is what php-fpm calls the request's URI.
        pub uri: Text<16>,
        /// `REQUEST_URI` up to its query.
        pub path: Text<32>,
        pub script: Text<32>,
        pub query: Text<64>,
    }
}

impl Scoreboard {
    pub fn reply(&self) -> Reply {
        match self.reply.load(Acquire) {
            0 => Reply::NoRequest,
            1 => Reply::Unsent,
            3 => Reply::Ended,
            _ => Reply::Started,
        }
    }

    pub fn set_reply(&self, reply: Reply) {
        self.reply.store(reply as u32, Release);
    }

    /// Wins the right to send the reply's first byte, which the script, a crash and a timeout may all want.
    pub fn start_reply(&self) -> bool {
        self.reply.compare_exchange(Reply::Unsent as u32, Reply::Started as u32, SeqCst, SeqCst).is_ok()
    }

    /// The reply that fpm gives in the script's place. `survives` says whether the connection will take another.
    pub fn failure_reply(&self, failure: Failure, survives: bool) -> ([u8; 160], usize) {
        failure.reply(self.request_id.load(Relaxed) as u16, !survives && self.asked_to_keep.load(Relaxed) != 0)
    }

    pub fn is_reusable(&self) -> bool {
        self.reusable.load(Relaxed) != 0
    }

    pub fn is_on_standby(&self) -> bool {
        self.standby.load(Relaxed) != 0
    }

    pub fn order_retirement(&self) {
        self.retire.store(1, SeqCst);
    }

    pub fn must_retire(&self) -> bool {
        self.retire.load(SeqCst) != 0
    }

    pub fn order_trace(&self) {
        self.trace_wanted.store(1, SeqCst);
    }

    pub fn take_trace_order(&self) -> bool {
        self.trace_wanted.swap(0, SeqCst) != 0
    }

    pub fn order_expiry(&self, request: u64, failure: Failure) {
        self.expiry.store(request << 16 | failure as u64, SeqCst);
    }

    /// Carries out an order of expiry, unless its request has ended meanwhile.
    pub fn take_expiry(&self) -> Option<Failure> {
        let order = self.expiry.swap(0, SeqCst);
        let won = order != 0 && self.request.expire(order >> 16);
        won.then(|| Failure::from_status(order as u16).unwrap_or(Failure::BadGateway))
    }

    pub fn begin(&self, now: Moment) {
        let number = add(&self.requests, 1);
        self.started.store(now.0, Relaxed);
        self.finishing.store(0, Relaxed);
        self.outcome.store(0, Relaxed);
        self.request.begin(number);
    }

    pub fn add_sample(&self, cpu: CpuTime, duration: Duration) {
        let used = cpu.user + cpu.system;
        add(&self.samples, 1);
        add(&self.sampled_cpu, used.as_nanos() as u64);
        add(&self.sampled_cost, if cpu.waits == 0 { used } else { used.max(duration) }.as_nanos() as u64);
    }

    pub fn work(&self) -> Work {
        let counters = [&self.requests, &self.samples, &self.sampled_cpu, &self.sampled_cost];
        let [requests, samples, cpu_nanos, cost_nanos] = counters.map(|counter| counter.load(Relaxed));
        Work { requests, samples, cpu_nanos, cost_nanos }
    }

    pub fn mark_finishing(&self) {
        self.finishing.store(1, Relaxed);
    }

    pub fn end(&self, now: Moment) {
        self.ended.store(now.0, Relaxed);
        self.request.end();
    }

    /// The running request's number and start.
    pub fn running(&self) -> Option<(u64, Moment)> {
        Some((self.request.number()?, Moment(self.started.load(Relaxed))))
    }

    pub fn stage(&self) -> Stage {
        match self.running() {
            None => Stage::Idle,
            Some(_) if self.finishing.load(Relaxed) == 0 => Stage::Running,
            Some(_) => Stage::Finishing,
        }
    }

    /// The URI with its query string.
    pub fn request_line(&self) -> Vec<u8> {
        let query = self.query.get();
        if query.is_empty() { self.uri.get() } else { [self.uri.get(), query].join(&b'?') }
    }

    /// What the client asked for, to be shown to people.
    pub fn shown_path(&self) -> String {
        let path = self.path.shown();
        excerpt::path_of(&if path.is_empty() { self.uri.shown() } else { path }).into()
    }

    pub fn count(&self, status: u16, waited: Duration, ran: Duration) {
        add(&self.replies[class_of(status)], 1);
        self.waiting.count(waited);
        self.running_time.count(ran);
        self.outcome.store(COUNTED, Relaxed);
    }

    pub fn add_replies_to(&self, replies: &mut [u64; 5]) {
        accumulate(replies, &self.replies);
    }

    pub fn add_to(&self, totals: &mut Totals) {
        self.add_replies_to(&mut totals.replies);
        self.waiting.add_to(&mut totals.waiting);
        self.running_time.add_to(&mut totals.running);
    }
}

/// Counts of requests, and what a sample of them took. They wrap, so only differences mean anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub requests: u64,
    pub samples: u64,
    pub cpu_nanos: u64,
    /// The CPU time of those that never blocked, and the whole time of the others.
    pub cost_nanos: u64,
}

impl Work {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: operation(self.requests, other.requests),
            samples: operation(self.samples, other.samples),
            cpu_nanos: operation(self.cpu_nanos, other.cpu_nanos),
            cost_nanos: operation(self.cost_nanos, other.cost_nanos),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::wrapping_add)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::wrapping_sub)
    }
}

fn class_of(status: u16) -> usize {
    usize::from(status / 100).clamp(1, 5) - 1
}

/// The bucket of a span, and the span in microseconds.
fn bucket_of(span: Duration) -> (usize, u64) {
    let micros = span.as_micros() as u64;
    (BUCKET_BOUNDS.iter().take_while(|&&bound| micros > bound).count(), micros)
}

/// Counts a request that the master answered itself.
pub fn count_into(totals: &mut Totals, status: u16, waited: Duration, ran: Duration) {
    totals.replies[class_of(status)] = totals.replies[class_of(status)].saturating_add(1);
    for (histogram, (bucket, micros)) in
        [(&mut totals.waiting, bucket_of(waited)), (&mut totals.running, bucket_of(ran))]
    {
        histogram.buckets[bucket] = histogram.buckets[bucket].saturating_add(1);
        histogram.sum_micros = histogram.sum_micros.saturating_add(micros);
    }
}

/// A counter has one writer, so it needs no locked instruction.
fn add(counter: &AtomicU64, amount: u64) -> u64 {
    let sum = counter.load(Relaxed).wrapping_add(amount);
    counter.store(sum, Relaxed);
    sum
}

fn accumulate(sums: &mut [u64], counters: &[AtomicU64]) {
    for (sum, counter) in sums.iter_mut().zip(counters) {
        *sum = sum.saturating_add(counter.load(Relaxed));
    }
}

shareable! {
    struct Tally {
        sum_micros: AtomicU64,
        buckets: [AtomicU64; BUCKET_BOUNDS.len() + 1],
    }
}

impl Tally {
    fn count(&self, span: Duration) {
        let (bucket, micros) = bucket_of(span);
        add(&self.buckets[bucket], 1);
        add(&self.sum_micros, micros);
    }

    fn add_to(&self, histogram: &mut Histogram) {
        accumulate(&mut histogram.buckets, &self.buckets);
        histogram.sum_micros = histogram.sum_micros.saturating_add(self.sum_micros.load(Relaxed));
    }
}

shareable! {
    /// Up to `8 * WORDS - 1` bytes, the lengths that php-fpm keeps.
    pub struct Text<const WORDS: usize> {
        /// Before the cut.
        length: AtomicU64,
        words: [AtomicU64; WORDS],
    }
}

impl<const WORDS: usize> Text<WORDS> {
    const CAPACITY: usize = 8 * WORDS - 1;

    pub fn set(&self, bytes: &[u8]) {
        let (whole, rest) = bytes[..bytes.len().min(Self::CAPACITY)].as_chunks();
        for (word, chunk) in self.words.iter().zip(whole) {
            word.store(u64::from_le_bytes(*chunk), Relaxed);
        }
        self.words[whole.len()].store(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        self.length.store(bytes.len() as u64, Release);
    }

    pub fn get(&self) -> Vec<u8> {
        let length = Self::CAPACITY.min(self.length.load(Acquire) as usize);
        self.words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(length).collect()
    }

    pub fn lossy(&self) -> String {
        String::from_utf8_lossy(&self.get()).into_owned()
    }

    /// With an ellipsis if it was cut.
    pub fn shown(&self) -> String {
        if self.length.load(Relaxed) > Self::CAPACITY as u64 { excerpt::of_cut(&self.get()) } else { self.lossy() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::memory::Shared;

    #[test]
    fn text_of_any_length_comes_back_cut_to_fit() {
        let (scoreboard, _) = Shared::<Scoreboard>::create().unwrap();
        let text = b"abcdefghijklmnopqrstuvwxyz";
        for length in (0..text.len()).rev() {
            scoreboard.method.set(&text[..length]);
            assert_eq!(scoreboard.method.get(), text[..length.min(15)]);
            assert_eq!(scoreboard.method.shown().ends_with('…'), length > 15);
        }
    }

    #[test]
    fn an_expiry_ends_only_the_request_it_was_meant_for() {
        let (scoreboard, _) = Shared::<Scoreboard>::create().unwrap();
        scoreboard.begin(Moment(1));
        scoreboard.order_expiry(1, Failure::Timeout);
        scoreboard.end(Moment(2));
        scoreboard.begin(Moment(3));
        assert_eq!(scoreboard.take_expiry(), None);
        scoreboard.order_expiry(2, Failure::Timeout);
        assert_eq!(scoreboard.take_expiry(), Some(Failure::Timeout));
        assert!(!scoreboard.request.seal());
    }
}
