//! Appends to files from other threads, one for each device. `O_NONBLOCK` does nothing for a regular file.
//!
//! These threads only open and write, and take no lock but their own channels' and the allocator's. So a process that
//! has them can still fork.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::JoinHandle;

use super::{path, thread};

/// It goes to a thread, and comes back with what has become of it.
pub struct Append {
    pub file: File,
    /// A path to open in place of the file first. If that fails, the file stays.
    pub reopen: Option<PathBuf>,
    /// What is still to be written.
    pub bytes: Vec<u8>,
    pub reopen_error: Option<io::Error>,
    pub write_error: Option<io::Error>,
}

impl Append {
    fn carry_out(mut self, done: &SyncSender<Self>) {
        match self.reopen.take().map(|path| path::open_to_append(&path)) {
            Some(Ok(file)) => self.file = file,
            Some(Err(error)) => self.reopen_error = Some(error),
            None => {}
        }
        while !self.bytes.is_empty() && self.write_error.is_none() {
            match self.file.write(&self.bytes) {
                Ok(0) => self.write_error = Some(io::ErrorKind::WriteZero.into()),
                Ok(count) => drop(self.bytes.drain(..count)),
                Err(error) => self.write_error = Some(error),
            }
        }
        let _ = done.send(self);
    }
}

type Order = (Append, SyncSender<Append>);

#[derive(Default)]
pub struct Disks {
    /// Until this is set, and whenever no thread can be started, the caller does the work.
    pub has_threads: bool,
    threads: HashMap<u64, (Sender<Order>, JoinHandle<()>)>,
}

impl Disks {
    pub fn submit(&mut self, device: u64, append: Append) -> Receiver<Append> {
        let (done, outcome) = mpsc::sync_channel(1);
        if self.has_threads && !self.threads.contains_key(&device) {
            let (orders, inbox) = mpsc::channel::<Order>();
            let work = move || inbox.into_iter().for_each(|(append, done)| append.carry_out(&done));
            self.threads.extend(thread::spawn_unnoted(work).map(|thread| (device, (orders, thread))));
        }
        match self.threads.get(&device) {
            Some((orders, _)) => drop(orders.send((append, done))),
            None => append.carry_out(&done),
        }
        outcome
    }

    /// Waits for what has been submitted. The threads start again when they are needed.
    pub fn stop_threads(&mut self) {
        for (_, (orders, thread)) in self.threads.drain() {
            drop(orders);
            let _ = thread.join();
        }
    }
}
