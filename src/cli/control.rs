//! The client of the control socket.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::master::{Answer, Command};
use crate::sys::{Context, signal};

/// For commands that the master answers at once. A health check must fail, not hang.
const QUICK_ANSWER: Duration = Duration::from_secs(5);

pub fn is_running(socket: &Path) -> bool {
    !UnixStream::connect(socket)
        .is_err_and(|error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused))
}

/// Waits for the outcome.
pub fn send(socket: &Path, command: &Command) -> Result<String, String> {
    signal::unblock_all();
    let mut stream =
        UnixStream::connect(socket).context(|| format!("cannot reach a running master at {}", socket.display()))?;
    let is_quick = matches!(command, Command::Status { .. } | Command::Ping { .. } | Command::Trace { .. });
    let mut reply = Vec::new();
    let mut talk = || {
        stream.set_read_timeout(is_quick.then_some(QUICK_ANSWER))?;
        stream.write_all(format!("{}\n", serde_json::json!(command)).as_bytes())?;
        stream.read_to_end(&mut reply)
    };
    talk().context(|| "the master did not answer".into())?;
    let answer: Answer = serde_json::from_slice(&reply).map_err(|_| "the master ended before it answered")?;
    if answer.ok { Ok(answer.text) } else { Err(answer.text) }
}

/// Gives the exit code. A closed pipe, as after `| head`, is no failure.
pub fn print(text: &str) -> u8 {
    let _ = io::stdout().write_all(text.as_bytes());
    0
}
