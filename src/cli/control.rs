//! The client of the control socket.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{Uid, geteuid};
use sha2::{Digest, Sha256};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Address;
use crate::master::{Answer, Command, Origin};
use crate::sys::{Context, signal, socket};

/// For commands that the master answers at once. A health check must fail, not hang.
const QUICK_ANSWER: Duration = Duration::from_secs(5);

/// An address that needs no writable folder. Containers can share a network, so the root directory is part of it.
///
/// One build's commands must find another's master, so its form must not change.
pub fn fallback_address(configuration: &Path) -> Option<Address> {
    let (root, path) = (Path::new("/").metadata().ok()?, std::path::absolute(configuration).ok()?);
    let digest = u64::from_be_bytes(*Sha256::digest(path.as_os_str().as_bytes()).first_chunk()?);
    cfg!(target_os = "linux").then(|| Address::Abstract(format!("fpm/{}.{}/{digest:016x}", root.dev(), root.ino())))
}

fn connect(address: &Address) -> io::Result<Socket> {
    let stream = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    match address {
        Address::Unix(path) => stream.connect(&SockAddr::unix(path)?)?,
        Address::Abstract(name) => {
            stream.connect(&socket::abstract_address(name)?)?;
            check_listener(&stream)?;
        }
        Address::Tcp(_) | Address::Port(_) => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(stream)
}

/// Besides itself, root believes the user of process 1, which in a container is the master's.
pub fn trusts(user: Uid) -> bool {
    let runs_first_process = || Path::new("/proc/1").metadata().is_ok_and(|process| process.uid() == user.as_raw());
    user == geteuid() || geteuid().is_root() && runs_first_process()
}

/// Anyone can take an abstract name.
fn check_listener(stream: &Socket) -> io::Result<()> {
    match socket::peer_user(stream).ok_or(io::ErrorKind::NotConnected)? {
        user if user.is_root() || trusts(user) => Ok(()),
        user => Err(io::Error::other(format!("it belongs to user {user}, so run the command as that user"))),
    }
}

pub fn is_running(address: &Address) -> bool {
    !connect(address)
        .is_err_and(|error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused))
}

pub fn master_pid(address: &Address) -> Option<i32> {
    socket::peer_process(connect(address).ok()?)
}

/// Waits for the outcome.
pub fn send(address: &Address, command: &Command) -> Result<String, String> {
    signal::unblock_all();
    let mut stream = connect(address).context(|| format!("cannot reach a running master at {address}"))?;
    let is_quick = matches!(command, Command::Status { .. } | Command::Ping { .. } | Command::Trace { .. });
    let mut reply = Vec::new();
    let mut talk = || {
        stream.set_read_timeout(is_quick.then_some(QUICK_ANSWER))?;
        stream.write_all(format!("{}\n", serde_json::json!(command)).as_bytes())?;
        stream.read_to_end(&mut reply)
    };
    match talk() {
        Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {}
        outcome => drop(outcome.context(|| "the master did not answer".into())?),
    }
    if reply.is_empty() && !geteuid().is_root() {
        return Err("the master has ended, or does not take commands from this user; see control.users".into());
    }
    let answer: Answer = serde_json::from_slice(&reply).map_err(|_| "the master ended before it answered")?;
    if answer.ok { Ok(answer.text) } else { Err(answer.text) }
}

/// `None` if no master runs there, or one too old to say.
pub fn origin(address: &Address) -> Option<Origin> {
    serde_json::from_str(&send(address, &Command::Origin).ok()?).ok()
}

/// Two files can name one control socket, as after `fpm migrate`, but a master reads only its own.
pub fn check_configuration(address: &Address, file: &Path) -> Result<(), String> {
    let Some(Origin { configuration, .. }) = origin(address) else { return Ok(()) };
    if configuration.canonicalize().ok() == file.canonicalize().ok() {
        return Ok(());
    }
    let (theirs, ours) = (configuration.display(), file.display());
    Err(format!(
        "the master at {address} reads {theirs}, and not {ours}. To switch, name {ours} in its unit and restart that, \
         or run `fpm restart -y {ours}`"
    ))
}

/// Gives the exit code. A closed pipe, as after `| head`, is no failure.
pub fn print(text: &str) -> u8 {
    let _ = io::stdout().write_all(text.as_bytes());
    0
}
