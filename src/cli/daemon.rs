//! Going into the background, while the launcher waits to hear how the start went.

use std::io::{self, PipeWriter, Read, Write};

use crate::sys::{fd, process, signal};

pub struct Daemon(PipeWriter);

/// Returns in the daemon alone. The launcher exits with 0 once that is ready, and as php-fpm's does if it fails.
pub fn detach() -> io::Result<Daemon> {
    let (mut reader, writer) = io::pipe()?;
    if let Some(child) = process::fork()? {
        drop(writer);
        signal::unblock_all();
        process::wait(child);
        process::exit(if reader.read_exact(&mut [0]).is_ok() { 0 } else { process::FAILED });
    }
    nix::unistd::setsid()?;
    // A process that leads no session can never get a controlling terminal.
    if process::fork()?.is_some() {
        process::exit(0);
    }
    Ok(Daemon(writer))
}

impl Daemon {
    /// Lets go of the launcher's output, so that whoever reads that sees its end. A log that names it has its own copy.
    pub fn announce_ready(mut self) {
        if let Ok(null) = fd::null() {
            let _ = (fd::replace(io::stdout(), &null), fd::replace(io::stderr(), &null));
        }
        let _ = self.0.write_all(&[0]);
    }
}
