//! The directives that shape a worker's process really act.

use std::os::unix::fs::MetadataExt;

use testbed::process::{Process, proc_file, status_field};
use testbed::{Request, Server, needs_root, skip};

use super::{Twins, each, get, php, show};

/// The pid of a worker that has served a request, and so has finished setting itself up.
fn worker(server: &Server) -> u32 {
    server.script("pid.php", "echo getmypid();");
    server.get("/pid.php").ok().parse().unwrap()
}

fn limit(pid: u32, name: &str) -> String {
    let limits = proc_file(pid, "limits");
    let values = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    values.split_whitespace().take(2).collect::<Vec<_>>().join("/")
}

#[test]
fn user_and_group() {
    needs_root!();
    let rows = [
        ("user = www-data", "33 33 33 33|33 33 33 33|33|www-data /var/www"),
        ("user = www-data\ngroup = nogroup", "33 33 33 33|65534 65534 65534 65534|65534|www-data /var/www"),
        ("user = 33\ngroup = 4242", "33 33 33 33|4242 4242 4242 4242|4242| "),
        ("user = 4141\ngroup = 4242", "4141 4141 4141 4141|4242 4242 4242 4242|4242| "),
        ("user = nobody\nenv[HOME] = /elsewhere", "65534|nobody /elsewhere"),
    ];
    each(&rows, |(lines, expected)| {
        let pool = format!("[www]\nlisten = {{listen}}\npm = static\npm.max_children = 1\n{lines}");
        let twins = Twins::start(|base| base.ini(&pool).script("env.php", "echo getenv('USER'), ' ', getenv('HOME');"));
        twins.agree(expected, |server| {
            let ids = ["Uid", "Gid", "Groups", "CapPrm"].map(|name| status_field(worker(server), name).unwrap());
            format!("{} {}|{}", ids[3], ids[..3].join("|").replace('\t', " "), server.get("/env.php").ok())
        });
    });
}

#[test]
fn an_ordinary_user_is_told_what_needs_root() {
    let lines = "user = nobody\ngroup = nogroup\nprocess.priority = 3\nchroot = {dir}\n\
        [global]\nerror_log = {dir}/tmp/log\npid = {dir}/tmp/pid\n[www]\nlisten = {dir}/tmp/sock";
    // The capability only lets this user reach binaries that were built in root's home.
    let nobody = ["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
    let wrapper: &[&str] = if testbed::is_root() { &nobody } else { &[] };
    let twins = Twins::start(|base| base.pool(lines).wrapper(wrapper).flags(&["-O"]));
    each(&["user", "group", "chroot", "process.priority"], |name| {
        let notice = format!("NOTICE: [pool www] '{name}' directive is ignored when FPM is not running as root");
        twins.both_say(&notice, Server::output);
    });
}

#[test]
fn chroot_hides_everything_else() {
    needs_root!();
    let code = "echo json_encode([__FILE__, scandir('/'), file_exists('/etc/passwd')], JSON_UNESCAPED_SLASHES);";
    let twins = Twins::start(|base| base.pool("chroot = {root}\nchdir = /sub").script("sub/a.php", code));
    let inside = Request::get("".as_ref(), "/sub/a.php");
    twins.agree(r#"["/sub/a.php",[".","..","sub"],false]"#, |server| show(&server.send(&inside)));
    twins.agree("Status: 404", |server| get(server, "/sub/a.php", &[]));
}

#[test]
fn chdir_is_where_relative_scripts_are_found() {
    let twins = Twins::start(|base| base.pool("chdir = {root}/sub").script("sub/a.php", "echo __FILE__;"));
    for _ in 0..2 {
        twins.agree("<{root}/sub/a.php>", |server| get(server, "/", &["SCRIPT_FILENAME=a.php"]));
        twins.agree("<{root}>", php("echo getcwd(); chdir('/');", &[]));
    }
    let code = "register_shutdown_function(fn () => print(getcwd()));";
    twins.agree("<{root}/sub>", php(code, &[]));
}

#[test]
fn prefixes_place_the_files() {
    let lines = "prefix = $pool\nlisten = www.sock\naccess.log = access.log\nphp_value[error_log] = ../tmp/php.log";
    let twins = Twins::start(|base| base.flags(&["-p", "{dir}"]).pool(lines).script("a.php", "error_log('hello');"));
    twins.agree("true true", |server| {
        server.request("/a.php").send_to(&server.socket("www/www.sock")).unwrap().ok();
        format!("{} {}", server.path("www/access.log").exists(), server.read("tmp/php.log").ends_with("] hello\n"))
    });
}

#[test]
fn resource_limits() {
    let rows = [
        ("rlimit_files = 1024\nrlimit_core = 4096", "1024/1024 4096/4096"),
        ("rlimit_files = 100\nrlimit_core = 4096", "100/100 4096/4096"),
        ("[global]\nrlimit_files = 900\nrlimit_core = 8192", "900/900 8192/8192"),
        ("rlimit_files = 800\n[global]\nrlimit_files = 900\nrlimit_core = 8192", "800/800 8192/8192"),
    ];
    each(&rows, |(lines, expected)| {
        Twins::start(|base| base.pool(lines)).agree(expected, |server| {
            let pid = worker(server);
            format!("{} {}", limit(pid, "Max open files"), limit(pid, "Max core file size"))
        });
    });
}

#[test]
fn priorities() {
    needs_root!();
    let rows = [
        ("process.priority = 17", "worker 17"),
        ("[global]\nprocess.priority = 16", "master 16, worker 16"),
        ("process.priority = -2\n[global]\nprocess.priority = 16", "master 16, worker -2"),
    ];
    each(&rows, |(lines, expected)| {
        Twins::start(|base| base.pool(lines)).agree(expected, |server| {
            let [master, worker] = [server.pid(), worker(server)].map(|pid| Process::find(pid).unwrap().nice);
            format!("master {master}, worker {worker}")
        });
    });
}

#[test]
fn only_a_dumpable_worker_belongs_to_its_user() {
    needs_root!();
    each(&[("no", "owner 0"), ("yes", "owner 33")], |(setting, expected)| {
        Twins::start(|base| base.pool(&format!("process.dumpable = {setting}"))).agree(expected, |server| {
            format!("owner {}", std::fs::metadata(format!("/proc/{}/mem", worker(server))).unwrap().uid())
        });
    });
}

#[test]
fn a_hat_that_cannot_be_put_on_is_not_ignored() {
    if std::fs::read_to_string("/sys/module/apparmor/parameters/enabled").is_ok_and(|enabled| enabled.trim() == "Y") {
        skip!("covers kernels without AppArmor");
    }
    let twins = Twins::new(|base| base.pool("apparmor_hat = site"));
    let twins = Twins { ours: twins.ours.spawn(), theirs: twins.theirs.spawn() };
    twins.differ("A worker that cannot be set up", ["exited Some(70)", "keeps forking"], |server| {
        testbed::until_some("the start fails", || match server.exit_status() {
            Some(status) => Some(format!("exited {:?}", status.code())),
            None => (server.log().matches("exited with code 70 after").count() > 1).then(|| "keeps forking".into()),
        })
    });
}

#[test]
fn the_environment_is_cleared_unless_asked() {
    let lines = "env[SET] = value\nenv[COPIED] = $OUTSIDE\nenv[MISSING] = $UNSET";
    let code =
        "echo json_encode(array_map(fn ($name) => getenv($name, true), ['OUTSIDE', 'SET', 'COPIED', 'MISSING']));";
    each(
        &[("yes", r#"[false,"value","there",""]"#), ("no", r#"["there","value","there",""]"#)],
        |(clear, expected)| {
            let twins =
                Twins::start(|base| base.env("OUTSIDE", "there").pool(lines).pool(&format!("clear_env = {clear}")));
            twins.agree(expected, php(code, &[]));
            twins.agree("COPIED", php("echo `/usr/bin/env | /usr/bin/cut -d= -f1 | /usr/bin/sort`;", &[]));
        },
    );
}

#[test]
fn process_max_caps_all_pools_together() {
    let second = "[b]\n{identity}\nlisten = {dir}/b.sock\npm = ondemand\npm.max_children = 4";
    let hold = "touch('{dir}/tmp/' . getmypid()); while (!file_exists('{dir}/go')) usleep(2000); echo 'done';";
    let twins = Twins::start(|base| base.global("process.max = 3").pool(second).script("hold.php", hold));
    twins.agree("3 workers", |server| {
        let running = || server.path("tmp").read_dir().unwrap().count();
        let mut held = Vec::new();
        for (socket, running_then) in [("www.sock", 1), ("b.sock", 2), ("b.sock", 3), ("b.sock", 3)] {
            held.push(testbed::Connection::open(&server.socket(socket)).unwrap());
            held.last_mut().unwrap().send(&server.request("/hold.php"));
            testbed::until("the request runs", || running() == running_then);
        }
        server.wait_for_log("The maximum number of processes has been reached");
        let count = server.workers("www").len() + server.workers("b").len();
        server.write("go", "");
        held.into_iter().for_each(|mut connection| assert_eq!(connection.reply().ok(), "done"));
        format!("{count} workers")
    });
}

#[test]
fn limit_extensions() {
    let rows = [
        ("", "a.php", "<ran>"),
        ("", "a.phar", "<ran>"),
        ("", "a.html", "Access to the script '{root}/a.html' has been denied (see security.limit_extensions)"),
        ("", "a.PHP", "Status: 403"),
        ("", "a.php.png", "Status: 403"),
        ("", "a.png/b.php", "Status: 403"),
        ("security.limit_extensions = .html\t.inc", "a.inc", "<ran>"),
        ("security.limit_extensions = .html .inc", "a.php", "Status: 403"),
        ("security.limit_extensions =", "a", "<ran>"),
    ];
    each(&rows, |(line, target, expected)| {
        let twins = Twins::start(|base| base.pool(line).script(target.split('/').next().unwrap(), "echo 'ran';"));
        twins.agree(expected, |server| get(server, &format!("/{target}"), &[]));
    });
}

#[test]
fn a_variable_may_have_the_name_of_a_constant() {
    Twins::start(|base| base.pool("env[LC_ALL] = POSIX")).differ(
        "`env[LC_ALL]`, and other names of PHP's constants in brackets",
        ["POSIX|", "|POSIX"],
        php("echo getenv('LC_ALL'), '|', getenv('6');", &[]),
    );
}
