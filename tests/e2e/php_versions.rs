//! One master with pools of every PHP executable in `FPM_TEST_HOSTS`. `make test-versions` names a dozen there.

use std::env;
use std::path::PathBuf;

use serde_json::{Value, json};
use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Reply, Request, Server, ServerBuilder, oracle, process, skip};

use crate::fpm;

struct Host {
    /// Its pool's.
    name: String,
    path: PathBuf,
    /// As in `8.2.37`.
    release: String,
}

impl Host {
    fn all() -> Vec<Self> {
        let paths = env::var("FPM_TEST_HOSTS").unwrap_or_else(|_| oracle().display().to_string());
        let describe = |(index, path): (usize, &str)| {
            let banner = process::run(process::command(path).args(["-n", "-v"])).success().stdout;
            Self { name: format!("php{index}"), path: path.into(), release: banner.split(' ').nth(1).unwrap().into() }
        };
        paths.split_whitespace().enumerate().map(describe).collect()
    }

    fn version(&self) -> &str {
        &self.release[..self.release.match_indices('.').nth(1).unwrap().0]
    }

    fn has_loops(&self) -> bool {
        testbed::is_at_least(self.version(), "8.1")
    }

    /// A pool whose name is this one's with `suffix`. It asks by version for what can be found that way.
    fn pool(&self, suffix: &str, more: &str) -> String {
        let choice = match self.path.ends_with(format!("php-fpm{}", self.version())) {
            true => format!("php.version = {}", self.version()),
            false => format!("php.binary = {}", self.path.display()),
        };
        format!("[{}{suffix}]\n{{identity}}\npm = static\npm.max_children = 1\n{choice}\n{more}\n", self.name)
    }

    fn web_pool(&self, more: &str) -> String {
        let listen = format!("listen = {{dir}}/{}.sock", self.name);
        self.pool("", &format!("{listen}\nphp_value[session.save_path] = {{dir}}/tmp\n{more}"))
    }

    fn task_pool(&self) -> String {
        self.pool("-tasks", "worker.kind = task\nworker.script = {root}/tasks.php")
    }

    #[track_caller]
    fn send(&self, server: &Server, request: Request) -> Reply {
        request.send_to(&server.socket(&format!("{}.sock", self.name))).unwrap()
    }

    #[track_caller]
    fn eval(&self, server: &Server, code: &str) -> Reply {
        self.send(server, running(server, code))
    }

    /// The php.ini and the extensions that the program has when it runs by itself.
    fn own_setup(&self) -> Value {
        let ask = |flag| process::run(process::command(&self.path).args([flag, "-d", "html_errors=0"])).stdout;
        let info = ask("-i").replace("</td><td class=\"v\">", "=> ");
        let ini = info.split("Loaded Configuration File => ").nth(1).unwrap().split_whitespace().next().unwrap();
        let modules = ask("-m").to_lowercase();
        let mut extensions: Vec<_> = modules.lines().skip(1).take_while(|line| !line.is_empty()).collect();
        extensions.retain(|&name| name != "cgi-fcgi");
        extensions.sort_unstable();
        json!([ini, extensions])
    }
}

const RESIDENT: &str = "worker.kind = resident\nworker.script = {root}/resident.php";

fn running(server: &Server, code: &str) -> Request {
    server.request("/run.php").param("CODE", server.expand(code))
}

fn with_pools(pools: impl IntoIterator<Item = String>) -> ServerBuilder {
    fpm()
        .ini(&pools.into_iter().collect::<String>())
        .flags(&["-d", "opcache.file_update_protection=0"])
        .script("run.php", "eval(getenv('CODE'));")
        .script("resident.php", "$served = 0; while (fpm_handle_request(fn () => eval(getenv('CODE')))) $served++;")
        .script("tasks.php", "while (fpm_handle_task(fn ($payload) => $payload . ' in ' . PHP_VERSION));")
}

/// Starts one master with an ordinary pool for each host, and checks each in turn.
fn for_each_pool(settings: &str, check: impl Fn(&Host, &Server)) {
    let hosts = Host::all();
    let server = with_pools(hosts.iter().map(|host| host.web_pool(settings))).start();
    for host in &hosts {
        println!("{}", host.path.display());
        check(host, &server);
    }
}

/// Each request's session counts on from that of the last one with its cookie.
fn assert_sessions_count(host: &Host, server: &Server) {
    let count = running(server, "session_start(); echo $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1;");
    let first = host.send(server, count.clone());
    let cookie = first.header("Set-Cookie").unwrap().split(';').next().unwrap();
    let again = host.send(server, count.clone().param("HTTP_COOKIE", cookie));
    assert_eq!([first.ok(), again.ok(), host.send(server, count).ok()], ["1", "2", "1"]);
}

fn assert_posts_arrive(host: &Host, server: &Server) {
    let form = running(server, "echo $_POST['a'], ' ', file_get_contents('php://input');").post(FORM, "a=b+c");
    assert_eq!(host.send(server, form).ok(), "b c a=b+c");
    let upload = running(server, "echo $_POST['a'], ' ', file_get_contents($_FILES['f']['tmp_name']);");
    let upload = upload.post(MULTIPART, multipart(&[("a", "b")], "f", "f.txt", b"content"));
    assert_eq!(host.send(server, upload).ok(), "b content");
}

#[test]
fn each_pool_has_the_release_settings_and_extensions_of_its_program() {
    for_each_pool("php_admin_value[memory_limit] = 77M\nphp_admin_flag[expose_php] = on", |host, server| {
        let reply = host.eval(server, "echo PHP_VERSION, ' ', phpversion('cgi-fcgi'), ' ', PHP_SAPI;");
        assert_eq!(reply.ok(), format!("{0} {0} fpm-fcgi", host.release));
        assert_eq!(reply.header("X-Powered-By"), Some(&*format!("PHP/{}", host.release)));
        let setup = "$names = array_diff(array_map('strtolower', get_loaded_extensions()), ['cgi-fcgi']); sort($names);
            echo json_encode([php_ini_loaded_file(), $names]);";
        assert_eq!(host.eval(server, setup).json(), host.own_setup());
        let settings = "ini_set('memory_limit', '1G'); echo ini_get('memory_limit'), ' ', M_PI;";
        let request = running(server, settings).param("PHP_VALUE", "precision=3");
        assert_eq!(host.send(server, request).ok(), "77M 3.14");
    });
}

#[test]
fn each_takes_posts_and_keeps_sessions() {
    for_each_pool("", |host, server| {
        assert_posts_arrive(host, server);
        assert_sessions_count(host, server);
    });
}

#[test]
fn each_ends_an_endless_script_and_serves_on() {
    let settings = "php_value[max_execution_time] = 1\nphp_flag[log_errors] = on";
    for_each_pool(settings, |host, server| {
        let worker = host.eval(server, "echo getmypid();").ok();
        let reply = host.eval(server, "for (;;);");
        assert!(reply.stderr.contains("Maximum execution time of 1 second exceeded"), "{reply:?}");
        assert_eq!(host.eval(server, "exit((string) getmypid());").ok(), worker);
    });
}

/// fpm stands in front of `sleep()` and `usleep()`, which must not bring them back.
#[test]
fn each_disables_the_functions_of_php_ini_and_of_the_pool() {
    let hosts = Host::all();
    let pools = hosts.iter().map(|host| host.web_pool("php_admin_value[disable_functions] = \"exec, usleep,,system\""));
    let server = with_pools(pools).flags(&["-d", "disable_functions=sleep"]).start();
    let code = "echo json_encode(array_map('function_exists', ['sleep', 'exec', 'usleep', 'system', 'passthru']));
        try { @exec('echo > {dir}/tmp/ran'); } catch (Error $error) {}";
    for host in &hosts {
        assert_eq!(host.eval(&server, code).ok(), "[false,false,false,false,true]", "{}", host.path.display());
    }
    assert!(!server.path("tmp/ran").exists());
}

#[test]
fn each_caches_its_scripts_and_reports_that_to_the_master() {
    for_each_pool("", |host, server| {
        let hits = "echo opcache_get_status()['scripts']['{root}/run.php']['hits'];";
        assert_eq!([host.eval(server, hits).ok(), host.eval(server, hits).ok()], ["0", "1"]);
        testbed::until("the master has opcache's figures", || {
            let report = server.run(&["status", &host.name, "--json"]).success().stdout;
            serde_json::from_str::<Value>(&report).unwrap()["pools"][0]["opcache"].is_object()
        });
    });
}

#[test]
fn a_reload_keeps_each_version_and_can_change_it() {
    let mut hosts = Host::all();
    let pools = |hosts: &[Host], precision| -> Vec<_> {
        hosts.iter().map(|host| host.web_pool(&format!("php_value[precision] = {precision}"))).collect()
    };
    let mut server = with_pools(pools(&hosts, 3)).start();
    let assert_all_show = |server: &Server, hosts: &[Host], pi: &str| {
        for host in hosts {
            let expected = format!("{} {pi}", host.release);
            assert_eq!(host.eval(server, "echo PHP_VERSION, ' ', M_PI;").ok(), expected);
        }
    };
    assert_all_show(&server, &hosts, "3.14");
    server.reload();
    assert_all_show(&server, &hosts, "3.14");

    let names: Vec<_> = hosts.iter().map(|host| host.name.clone()).collect();
    hosts.rotate_left(1);
    hosts.iter_mut().zip(names).for_each(|(host, name)| host.name = name);
    server.reconfigure(&pools(&hosts, 5).concat());
    server.reload();
    assert_all_show(&server, &hosts, "3.1416");
}

#[test]
fn resident_and_task_pools_run_from_8_1_and_hand_tasks_across_versions() {
    let hosts: Vec<_> = Host::all().into_iter().filter(Host::has_loops).collect();
    let task_pools: Vec<_> = hosts.iter().map(|host| format!("{}-tasks", host.name)).collect();
    let settings = format!("{RESIDENT}\ntask.pools = {}\nphp_admin_flag[expose_php] = on", task_pools.join(","));
    let server = with_pools(hosts.iter().map(|host| host.web_pool(&settings) + &host.task_pool())).start();
    for (host, other) in hosts.iter().zip(hosts.iter().cycle().skip(1)) {
        println!("{}", host.path.display());
        assert_posts_arrive(host, &server);
        assert_sessions_count(host, &server);
        let reply = host.eval(&server, "echo $GLOBALS['served'];");
        assert_eq!((&*reply.ok(), reply.header("X-Powered-By")), ("5", Some(&*format!("PHP/{}", host.release))));
        let task = format!("echo fpm_task_wait(fpm_task('{}-tasks', PHP_VERSION), 30);", other.name);
        assert_eq!(host.eval(&server, &task).ok(), format!("{} in {}", host.release, other.release));
    }
}

#[test]
fn older_versions_refuse_such_pools_and_lack_their_functions() {
    let hosts: Vec<_> = Host::all().into_iter().filter(|host| !host.has_loops()).collect();
    if hosts.is_empty() {
        skip!("needs a PHP before 8.1; `make test-versions` has some");
    }
    let server = with_pools(hosts.iter().map(|host| host.web_pool(""))).start();
    for host in &hosts {
        for (kind, pool) in [("resident", host.web_pool(RESIDENT)), ("task", host.task_pool())] {
            let outcome = with_pools([pool]).run(&["-t", "-y", "{config}"]);
            let refusal = format!("a {kind} pool needs PHP 8.1 or later");
            assert!(outcome.code == Some(78) && outcome.stderr.contains(&refusal), "{outcome:?}");
        }
        let names = "$names = get_extension_funcs('cgi-fcgi'); sort($names); echo implode(' ', $names);";
        let expected = "apache_request_headers fastcgi_finish_request fpm_get_status getallheaders";
        assert_eq!(host.eval(&server, names).ok(), expected);
    }
}
