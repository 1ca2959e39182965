//! The shipped units and configuration, under a real `systemd --user` in namespaces and a cgroup of its own.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use testbed::process::{self, Outcome};
use testbed::{Address, Connection, Daemon, PATIENCE, Request, Scratch, Signal, needs_root, until, until_some};

use crate::binary;
use crate::site::{HOLD, Held, gate_request, pid_in, site, wait_until_refused};

/// The scratch folder as the services see it, since they have a /tmp of their own.
const HOME: &str = "/run/test";
const ENVIRONMENT: [(&str, &str); 4] = [
    ("XDG_RUNTIME_DIR", "/run"),
    // One of these is where LogsDirectory starts, depending on the version.
    ("XDG_CONFIG_HOME", "/var"),
    ("XDG_STATE_HOME", "/var"),
    ("SYSTEMD_UNIT_PATH", "/run/test/units"),
];
const BOOT: &str = r#"
    mount -t tmpfs tmpfs /run
    mkdir -p /run/systemd/system /run/test /run/bin
    mount --bind "$1" /run/test
    mount --bind "$2" /run/bin
    mount --bind "$1/log" /var/log
    mount -t cgroup2 none /sys/fs/cgroup
    systemd --user --unit=basic.target --log-target=console &
    wait"#;

struct Cgroup(PathBuf);

impl Cgroup {
    fn remove(path: &Path) {
        let inner = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        inner.filter(|path| path.is_dir()).for_each(|path| Self::remove(&path));
        until("the cgroup is empty", || fs::remove_dir(path).is_ok());
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        Self::remove(&self.0);
    }
}

struct Systemd {
    daemon: Daemon,
    _cgroup: Cgroup,
    files: Scratch,
    /// A process inside the namespaces.
    init: u32,
}

impl Systemd {
    /// `drop_in` is added to the service's `[Service]`.
    fn boot(drop_in: &str) -> Self {
        let (files, source) = (Scratch::default(), Path::new(env!("CARGO_MANIFEST_DIR")));
        for (from, to) in [
            ("systemd/fpm.service", "units/fpm.service"),
            ("systemd/fpm.socket", "units/fpm.socket"),
            ("etc/fpm.toml", "etc/fpm.toml"),
            ("pool.d/www.toml", "etc/pool.d/www.toml"),
        ] {
            let text = fs::read_to_string(source.join(from)).unwrap().replace("/usr/sbin/", "/run/bin/");
            files.write(to, text.replace("/etc/fpm/", &format!("{HOME}/etc/")));
        }
        files.write("units/fpm.service.d/test.conf", format!("[Service]\n{drop_in}\n"));
        ["basic", "shutdown", "sockets"]
            .iter()
            .for_each(|name| drop(files.write(&format!("units/{name}.target"), "[Unit]\n")));
        files.write("www/hold.php", format!("<?php {HOLD}"));
        files.write("www/pid.php", "<?php echo getmypid();");
        files.mkdir("log");

        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let root = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("no cgroup2").split(' ').nth(1);
        let cgroup = Path::new(root.unwrap()).join(files.dir().file_name().unwrap());
        fs::create_dir(&cgroup).unwrap();
        let mut command = process::command("sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#]).arg(&cgroup).envs(ENVIRONMENT);
        command.args(["unshare", "--mount", "--pid", "--cgroup", "--fork", "--mount-proc", "sh", "-ec", BOOT, "sh"]);
        command.args([files.dir(), binary().parent().unwrap()]);
        let daemon = Daemon::spawn(&mut command, files.path("systemd.log"));
        let is_systemd = |process: &process::Process| process.title().starts_with("systemd --user");
        let init = until_some("systemd runs", || process::tree(daemon.pid()).into_iter().find(is_systemd)).pid;
        let systemd = Self { daemon, _cgroup: Cgroup(cgroup), files, init };
        until("systemd answers", || systemd.ctl("is-active basic.target").code == Some(0));
        systemd
    }

    fn run(&self, words: &str) -> Outcome {
        let mut command = process::command("nsenter");
        command.args(["--mount", "--pid", "--target", &self.init.to_string()]).envs(ENVIRONMENT);
        process::run(command.args(words.split(' ')))
    }

    fn ctl(&self, words: &str) -> Outcome {
        self.run(&format!("systemctl --user {words}"))
    }

    fn upgrade(&self) -> Outcome {
        self.run(&format!("/run/bin/fpm upgrade -y {HOME}/etc/fpm.toml"))
    }

    fn property(&self, name: &str) -> String {
        self.ctl(&format!("show fpm.service --value -p {name}")).success().stdout.trim().into()
    }

    #[track_caller]
    fn assert_runs_undisturbed(&self) {
        assert_eq!(
            ["ActiveState", "SubState", "NRestarts"].map(|name| self.property(name)),
            ["active", "running", "0"]
        );
    }

    fn address(&self) -> Address {
        Address::Unix(format!("/proc/{}/root/run/fpm/www.sock", self.init).into())
    }

    fn request(&self, target: &str) -> Request {
        Request::get(&Path::new(HOME).join("www"), target)
    }

    #[track_caller]
    fn worker(&self) -> u32 {
        pid_in(&self.request("/pid.php").send_to(&self.address()).unwrap())
    }

    fn hold(&self) -> Held {
        let connection = Connection::open(&self.address()).unwrap();
        Held::new(&self.files, connection, gate_request(&Path::new(HOME).join("www"), ""))
    }

    fn add_pool(&self, lines: &str) {
        let pool = "[pool.added]\nuser = 'www-data'\npm.mode = 'static'\npm.max_children = 1";
        self.files.write("etc/pool.d/added.toml", format!("{pool}\n{lines}\n"));
    }

    /// Checks that the service stops cleanly, and only after the running request.
    fn assert_drains(&self) {
        let held = self.hold();
        self.ctl("stop --no-block fpm.service").success();
        wait_until_refused(&self.address());
        assert_eq!(self.property("ActiveState"), "deactivating");
        held.release(&self.files);
        until("the service has stopped", || self.property("ActiveState") != "deactivating");
        assert_eq!(["ActiveState", "Result"].map(|name| self.property(name)), ["inactive", "success"]);
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        process::show_on_failure(&self.files.path("log/fpm/fpm.log"));
    }
}

#[test]
fn the_service_starts_reloads_upgrades_and_stops() {
    needs_root!();
    let systemd = Systemd::boot("");
    systemd.ctl("start fpm").success();
    let (held, master) = (systemd.hold(), systemd.property("MainPID"));
    let before = systemd.worker();

    systemd.add_pool("listen.adress = '/run/fpm/added.sock'");
    assert_ne!(systemd.ctl("reload fpm").code, Some(0));
    systemd.assert_runs_undisturbed();
    systemd.add_pool("listen.address = '/run/fpm/added.sock'");
    systemd.ctl("reload fpm").success();
    assert_ne!(systemd.worker(), before);

    systemd.upgrade().success();
    held.release(&systemd.files);
    systemd.assert_runs_undisturbed();
    assert_eq!(systemd.property("MainPID"), master);
    systemd.assert_drains();
}

#[test]
fn a_mistake_fails_the_start_for_good() {
    needs_root!();
    let systemd = Systemd::boot("");
    systemd.add_pool("");
    assert_ne!(systemd.ctl("start fpm").code, Some(0));
    assert_eq!(["ActiveState", "ExecMainStatus"].map(|name| systemd.property(name)), ["failed", "78"]);
}

#[test]
fn the_unit_of_debians_php_fpm_reloads_and_drains() {
    needs_root!();
    let swap = format!("ExecStart=\nExecStart=@/run/bin/fpm php-fpm8.2 --nodaemonize --fpm-config {HOME}/etc/fpm.toml");
    let systemd = Systemd::boot(&format!(
        "{swap}\nKillMode=control-group\nExecReload=\nExecReload=/bin/sh -c 'kill -USR2 $MAINPID'"
    ));
    systemd.ctl("start fpm").success();
    systemd.run("/run/bin/fpm upgrade").success();
    let title = systemd.run(&format!("cat /proc/{}/cmdline", systemd.property("MainPID"))).stdout;
    assert!(title.starts_with("php-fpm: master process"), "{title}");
    let before = systemd.hold();
    systemd.ctl("reload fpm").success();
    let log = || systemd.files.read("log/fpm/fpm.log");
    until("the reload is done", || log().matches("ready to handle connections").count() == 3);
    before.release(&systemd.files);
    systemd.assert_drains();
}

#[test]
fn the_service_outlasts_an_upgrade_that_fails_after_the_exec() {
    needs_root!();
    for mode in ["mixed", "control-group"] {
        let systemd = Systemd::boot(&format!("KillMode={mode}\nWatchdogSec=0"));
        systemd.files.write("etc/fpm.toml", systemd.files.read("etc/fpm.toml") + "systemd_interval = 0\n");
        systemd.ctl("start fpm").success();
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        systemd.add_pool(&format!("listen.address = '{}'", taken.local_addr().unwrap()));
        (0..2).for_each(|_| assert!(systemd.upgrade().stderr.contains("Address already in use")));
        drop(taken);
        systemd.add_pool("listen.address = '/run/fpm/added.sock'");
        until("systemd hears of it", || systemd.property("StatusText").starts_with("Reload failed"));
        systemd.upgrade().success();
        systemd.ctl("reload fpm").success();
        until("systemd hears the master", || !systemd.property("StatusText").starts_with("Reload failed"));
        systemd.assert_runs_undisturbed();
        systemd.assert_drains();
    }
}

#[test]
fn the_watchdog_is_fed_during_a_slow_upgrade_and_replaces_a_stuck_master() {
    needs_root!();
    let systemd = Systemd::boot("WatchdogSec=4s\nWatchdogSignal=SIGKILL");
    systemd.ctl("start fpm").success();
    // The first start-up is the upgrade's configuration test.
    systemd.files.write("preload.php", format!("<?php @mkdir('{HOME}/tmp/tested') or sleep(5);"));
    systemd.add_pool(&format!(
        "listen.address = '/run/fpm/added.sock'\nphp_admin_value.'opcache.preload' = '{HOME}/preload.php'"
    ));
    systemd.upgrade().success();
    systemd.assert_runs_undisturbed();
    until("the status has figures", || systemd.property("StatusText").starts_with("Processes active: "));

    fs::remove_file(systemd.files.path("etc/pool.d/added.toml")).unwrap();
    let is_master = |process: &process::Process| process.title().contains("master process");
    process::signal(process::tree(systemd.daemon.pid()).into_iter().find(is_master).unwrap().pid, Signal::SIGSTOP);
    until("it is restarted", || systemd.property("NRestarts") == "1" && systemd.property("SubState") == "running");
    systemd.worker();
}

#[test]
fn with_the_socket_unit_requests_start_the_service_and_wait_out_a_restart() {
    needs_root!();
    let systemd = Systemd::boot("");
    systemd.ctl("start fpm.socket").success();
    assert_eq!(systemd.property("ActiveState"), "inactive");
    systemd.worker();
    systemd.ctl("reload fpm").success();
    systemd.upgrade().success();

    let held = systemd.hold();
    systemd.ctl("restart --no-block fpm.service").success();
    until("it is stopping", || systemd.files.read("log/fpm/fpm.log").contains("Terminating ..."));
    let mut waiting = Connection::open(&systemd.address()).unwrap();
    waiting.send(&systemd.request("/pid.php"));
    held.release(&systemd.files);
    pid_in(&waiting.reply());

    systemd.ctl("stop fpm.service").success();
    systemd.worker();
}

#[test]
fn sites_survive_the_hardening() {
    needs_root!();
    let systemd = Systemd::boot("");
    let jail = format!("chroot = '{HOME}'\nlisten.address = '/run/fpm/added.sock'\nprocess.priority = -1");
    systemd.add_pool(&format!(
        "{jail}\nphp_admin_value.'opcache.jit_buffer_size' = '8M'\nphp_admin_value.'opcache.jit' = 'tracing'"
    ));
    let code = r#"<?php echo (int) preg_match('/(a|b)+c/', 'abc'), (int) (bool) tempnam('/tmp', 'x'), (int) (bool) net_get_interfaces(),
        gethostbyname('localhost'), ' ', exec('grep NoNewPrivs /proc/self/status');"#;
    systemd.files.write("www/a.php", code);
    systemd.files.write("www/jit.php", "<?php var_export(opcache_get_status()['jit']['on']);");
    systemd.ctl("start fpm").success();
    assert_eq!(systemd.request("/a.php").send_to(&systemd.address()).unwrap().ok(), "111127.0.0.1 NoNewPrivs:\t0");
    let jailed = Address::Unix(format!("/proc/{}/root/run/fpm/added.sock", systemd.init).into());
    assert_eq!(Request::get(Path::new("/www"), "/jit.php").send_to(&jailed).unwrap().ok(), "true");

    let held = systemd.hold();
    let trace = systemd.run(&format!("/run/bin/fpm trace -y {HOME}/etc/fpm.toml")).success().stdout;
    assert!(trace.contains("hold.php:"), "{trace}");
    held.release(&systemd.files);
}

#[test]
fn each_change_of_state_is_reported() {
    let name = format!("fpm-test-{}", std::process::id());
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let next_report = || {
        let mut text = [0; 256];
        let length = socket.recv(&mut text).unwrap();
        String::from_utf8_lossy(&text[..length]).into_owned()
    };
    let builder =
        site().global("systemd_interval = 0").pool("clear_env = no").env("NOTIFY_SOCKET", &format!("@{name}"));
    let mut server = builder.script("a.php", "var_export(getenv('NOTIFY_SOCKET'));").start();
    let ready = format!("READY=1\nSTATUS=Ready to handle connections\nMAINPID={}", server.pid());
    assert_eq!(next_report(), ready);
    assert_eq!(server.get("/a.php").ok(), "false");

    for command in ["reload", "upgrade"] {
        server.run(&[command]).success();
        assert!(next_report().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(next_report(), ready);
    }
    server.append_config("pm.max_chidren = 1");
    server.signal(Signal::SIGUSR2);
    assert!(next_report().starts_with("RELOADING=1"));
    assert!(next_report().starts_with("READY=1\nSTATUS=Reload failed"));
    server.signal(Signal::SIGTERM);
    assert_eq!(next_report(), "STOPPING=1");
}
