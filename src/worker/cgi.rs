//! The `cgi` kind: runs the executable that a request names.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::relay::{self, Outcome, Outlet, Program, Progress};
use super::script::{self, Rules, as_path};
use super::{Worker, wait_readable};
use crate::fastcgi::Params;
use crate::sys::{self, fd};

/// Variables by which a loader, shell or interpreter can be made to run other code, or to use a proxy.
const BARRED_PREFIXES: [&str; 12] =
    ["LD_", "DYLD_", "GLIBC_", "MALLOC_", "BASH", "PERL", "PYTHON", "RUBY", "NODE_", "LUA_", "GIT_CONFIG", "OPENSSL_"];
const BARRED_NAMES: [&str; 22] = [
    "HTTP_PROXY",
    "PATH",
    "IFS",
    "ENV",
    "CDPATH",
    "SHELLOPTS",
    "PS4",
    "GCONV_PATH",
    "GETCONF_DIR",
    "HOSTALIASES",
    "LOCPATH",
    "NLSPATH",
    "RES_OPTIONS",
    "RESOLV_HOST_CONF",
    "PHPRC",
    "PHP_INI_SCAN_DIR",
    "CLASSPATH",
    "JAVA_TOOL_OPTIONS",
    "_JAVA_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "TCLLIBPATH",
    "GIT_EXEC_PATH",
];

pub fn serve(worker: &mut Worker) {
    let mut buffer = vec![0; 2 * relay::CHUNK];
    while worker.next_job().is_some() {
        if !relay::measure_body(&mut worker.exchange) {
            continue;
        }
        match start(worker) {
            Ok(child) => {
                let mut running = Running { child, buffer: &mut buffer, has_output: false };
                let outcome = relay::relay(&mut worker.exchange, &mut running, Vec::new(), worker.pool.stall_timeout);
                if outcome != Outcome::Complete {
                    let _ = running.child.kill();
                    worker.exchange.fail();
                }
                // A program may close its output and go on working, as after fastcgi_finish_request().
                if !matches!(running.child.try_wait(), Ok(Some(_))) {
                    worker.finish_early();
                    running.wait();
                }
            }
            Err(Refusal { status, complaint }) => relay::refuse(&mut worker.exchange, status, &complaint),
        }
    }
}

struct Refusal {
    status: &'static str,
    complaint: String,
}

fn start(worker: &mut Worker) -> Result<Child, Refusal> {
    const NOT_FOUND: &str = "404 Not Found";
    const FORBIDDEN: &str = "403 Forbidden";
    let params = &mut worker.exchange.params;
    let path = find(params).ok_or(Refusal { status: NOT_FOUND, complaint: "Primary script unknown".into() })?;
    script::check_extension(&worker.pool.limit_extensions, path.as_os_str().as_bytes())
        .map_err(|complaint| Refusal { status: FORBIDDEN, complaint })?;

    let mut command = Command::new(&path);
    let passed = params.iter().filter(|(name, _)| may_pass(name, &worker.pool.env));
    command.envs(passed.map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value))));
    command.current_dir(path.parent().unwrap_or(&path)).stdout(Stdio::piped()).stderr(Stdio::piped());
    let has_body = params.content_length() > 0;
    if has_body {
        command.stdin(Stdio::piped());
    }
    worker.exchange.describe(path.as_os_str().as_bytes(), b"");
    let child =
        command.spawn().and_then(|child| child.stdin.as_ref().map_or(Ok(()), fd::set_nonblocking).map(|()| child));
    child.map_err(|error| {
        let status = if error.kind() == io::ErrorKind::PermissionDenied { FORBIDDEN } else { "502 Bad Gateway" };
        Refusal { status, complaint: format!("cannot run {}: {}", path.display(), sys::describe(&error)) }
    })
}

fn find(params: &mut Params) -> Option<PathBuf> {
    if params.get(b"SCRIPT_FILENAME").is_none() {
        let joined = [params.get(b"DOCUMENT_ROOT")?, params.get(b"SCRIPT_NAME")?].concat();
        params.set(b"SCRIPT_FILENAME", &joined);
    }
    let named = params.get(b"SCRIPT_FILENAME")?.to_vec();
    let is_file = |path: &[u8]| as_path(path).is_file();
    let climbs = named.split(|&byte| byte == b'/').any(|segment| segment == b"..");
    if !climbs && is_file(&named) {
        return std::path::absolute(as_path(&named)).ok();
    }
    // As with fcgiwrap, what follows the executable in its path is the program's PATH_INFO.
    let rules = Rules {
        fix_pathinfo: true,
        discard_path: true,
        doc_root: None,
        decode_path: true,
        match_decoded_path_info: true,
        decode_path_info: true,
    };
    let path = script::locate(params, &rules, is_file).path;
    if let (None, Some(tail), false) = (params.get(b"PATH_INFO"), named.strip_prefix(&path[..]), path.is_empty()) {
        let name = params.get(b"SCRIPT_NAME").and_then(|name| name.strip_suffix(tail)).map(<[u8]>::to_vec);
        params.set(b"PATH_INFO", tail);
        if let Some(name) = name {
            params.set(b"SCRIPT_NAME", &name);
        }
    }
    std::path::absolute(as_path(&path)).ok()
}

/// The pool's own variables win over params.
fn may_pass(name: &[u8], pool_env: &[(String, String)]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    !name.is_empty()
        && !name.contains(['=', '\0'])
        && !BARRED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !BARRED_NAMES.iter().any(|barred| name.eq_ignore_ascii_case(barred))
        && !pool_env.iter().any(|(own, _)| own == name)
}

struct Running<'a> {
    child: Child,
    buffer: &'a mut [u8],
    has_output: bool,
}

impl Running<'_> {
    fn read_errors(&mut self, patience: Duration) -> Option<&[u8]> {
        let errors = self.child.stderr.as_mut().filter(|errors| wait_readable(&**errors, Some(patience)))?;
        let count = errors.read(self.buffer).unwrap_or(0);
        self.child.stderr.take_if(|_| count == 0);
        (count > 0).then(|| &self.buffer[..count])
    }

    /// What it says after its reply is the worker's own output. Its children may keep the pipe open for longer.
    fn wait(&mut self) {
        self.end_input();
        while self.child.stderr.is_some() {
            let has_exited = !matches!(self.child.try_wait(), Ok(None));
            let errors = self.read_errors(if has_exited { Duration::ZERO } else { relay::LONGEST_NAP });
            let _ = io::stderr().write_all(errors.unwrap_or_default());
            if has_exited {
                break;
            }
        }
        let _ = self.child.wait();
    }
}

impl Program for Running<'_> {
    fn encode_input(&self, body: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(body);
    }

    fn write_input(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn end_input(&mut self) {
        self.child.stdin = None;
    }

    fn input_fd(&self) -> RawFd {
        self.child.stdin.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    fn read_output(&mut self, outlet: &mut Outlet) -> Progress {
        // Looking at the output first means that errors written before its end are not missed.
        let has_output = self.child.stdout.as_ref().is_some_and(fd::is_readable);
        if let Some(errors) = self.read_errors(Duration::ZERO) {
            outlet.write_error(errors);
            return Progress::Partial;
        }
        match self.child.stdout.as_mut().filter(|_| has_output).map(|output| output.read(self.buffer)) {
            None => Progress::Partial,
            Some(Ok(count @ 1..)) => {
                outlet.write(&self.buffer[..count]);
                self.has_output = true;
                Progress::Partial
            }
            Some(Ok(0)) if self.has_output => Progress::Complete,
            Some(_) => Progress::Failed,
        }
    }

    fn output_fds(&self) -> [RawFd; 2] {
        [
            self.child.stdout.as_ref().map_or(-1, AsRawFd::as_raw_fd),
            self.child.stderr.as_ref().map_or(-1, AsRawFd::as_raw_fd),
        ]
    }

    /// The end of its output says when a CGI program is done.
    fn check_alive(&mut self) -> Progress {
        Progress::Partial
    }
}
