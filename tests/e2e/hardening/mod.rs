//! The trust model of `docs/security.md`: whatever one pool does, the master and the other pools carry on.

mod channel;
mod files;
mod limits;
mod sharing;

use fpm::protocol::{Disposition, Report};
use testbed::process::{self, open_files};
use testbed::{Connection, Server, ServerBuilder, Signal, http, is_root, until};

/// An allocation beyond the cap aborts the master, which fails the test.
fn capped() -> ServerBuilder {
    crate::fpm().wrapper(&["prlimit", "--data=268435456", "--nofile=1024"]).script("pid.php", "echo getmypid();")
}

/// The well-behaved pool `www`, and after it the pool `rogue`, which as root has a user of its own.
fn two_pools() -> ServerBuilder {
    capped()
        .flags(&["-d", "ffi.enable=1", "-d", "display_errors=1", "-d", "max_execution_time=0"])
        .global("monitor.listen = {port}\nprocess_control_timeout = 1s")
        .file("www/rogue.php", include_str!("rogue.php"))
        .pool(&format!("pm.max_children = 1\n{}", rogue_pool("rogue")))
}

fn rogue_pool(name: &str) -> String {
    let identity = if is_root() { "user = nobody\ngroup = nogroup" } else { "php_admin_value[opcache.jit] = off" };
    format!("[{name}]\n{identity}\nlisten = {{dir}}/{name}.sock\npm = static\npm.max_children = 1")
}

/// A PHP expression for these bytes.
fn literal(bytes: &[u8]) -> String {
    format!("hex2bin('{}')", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// A PHP expression for the packet that carries a report.
fn packet(report: &Report) -> String {
    literal(&postcard::to_vec(&(0_u8, report)).unwrap())
}

/// PHP that hands the master the socket `$fd`, as if it were a kept connection.
fn adopt() -> String {
    let packet = packet(&Report::Adopt {
        connection: Default::default(),
        disposition: Disposition::Keep(Default::default()),
        has_spoken: true,
    });
    format!("report({packet}, [$fd]); answer(); libc()->close($fd);")
}

/// A server, with a kept connection to `www` that must outlive whatever `rogue` does.
struct Scene {
    server: Server,
    bystander: Connection,
    worker: String,
}

impl Scene {
    fn new(builder: ServerBuilder) -> Self {
        let server = builder.start();
        let mut bystander = server.connect();
        let worker = bystander.request(&server.request("/pid.php").keep_alive()).ok();
        Self { server, bystander, worker }
    }

    /// Sends `code` to the rogue pool, and does not wait.
    fn begin(&self, code: &str) -> Connection {
        static SCRIPTS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let name = format!("deed{}.php", SCRIPTS.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        self.server.script(&name, &format!("require 'rogue.php'; {code}"));
        let mut connection = Connection::open(&self.server.socket("rogue.sock")).unwrap();
        connection.send(&self.server.request(&format!("/{name}")));
        connection
    }

    /// Runs `code` in the rogue pool, and gives what it printed unless that cost its worker's life.
    fn run(&self, code: &str) -> Option<String> {
        let text = self.begin(code).try_reply().ok().filter(|reply| reply.status < 502)?.text();
        assert!(!text.contains(" on line "), "{text}");
        Some(text)
    }

    /// Runs `code` in a worker that then stays busy.
    fn hold(&self, code: &str) -> Connection {
        let (mut connection, mark) = (self.begin(&format!("{code} hold();")), self.server.path("tmp/done"));
        until("the rogue is done", || mark.exists() || fpm::sys::fd::is_readable(connection.socket()));
        assert!(std::fs::remove_file(mark).is_ok(), "{:?}", connection.try_reply());
        connection
    }

    fn master_descriptors(&self) -> usize {
        open_files(self.server.pid()).len()
    }

    /// Goes through every reader of the pools' shared memory.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        assert_eq!(self.bystander.request(&self.server.request("/pid.php").keep_alive()).ok(), self.worker);
        assert_eq!(self.server.get("/pid.php").ok(), self.worker);
        self.server.run(&["status"]).success();
        for page in ["/metrics", "/status.json"] {
            assert_eq!(http::Client::new(self.server.port()).get(page).status, 200);
        }
    }

    #[track_caller]
    fn finish(mut self) {
        self.assert_unharmed();
        let everyone = self.server.processes();
        self.server.signal(Signal::SIGQUIT);
        assert!(self.server.wait().success());
        until("no process is left", || !everyone.iter().any(process::Process::is_alive));
    }
}
