//! The one descriptor that a signal handler or another thread may borrow from its owner.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};

const NONE: i32 = -1;

static NUMBER: AtomicI32 = AtomicI32::new(NONE);
static BORROWERS: AtomicU32 = AtomicU32::new(0);

pub struct Published {
    // Declared first, so that it is dropped before the descriptor closes.
    _notice: Notice,
    fd: OwnedFd,
}

struct Notice(i32);

impl Published {
    /// Takes the place of the one that was published before.
    pub fn new(fd: OwnedFd) -> Self {
        NUMBER.store(fd.as_raw_fd(), SeqCst);
        Self { _notice: Notice(fd.as_raw_fd()), fd }
    }

    pub fn withdraw(self) -> OwnedFd {
        self.fd
    }

    /// Calls `borrower` if a descriptor is published. Safe to call in a signal handler.
    pub fn borrow(borrower: impl FnOnce(BorrowedFd)) {
        BORROWERS.fetch_add(1, SeqCst);
        if let number @ 0.. = NUMBER.load(SeqCst) {
            // SAFETY: its owner does not close it until there are no borrowers.
            borrower(unsafe { BorrowedFd::borrow_raw(number) });
        }
        BORROWERS.fetch_sub(1, SeqCst);
    }
}

impl AsFd for Published {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        let _ = NUMBER.compare_exchange(self.0, NONE, SeqCst, SeqCst);
        while BORROWERS.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
    }
}
