//! The template that managers come from, the budget for their caches, and what they cost.

use testbed::{Server, ServerBuilder, Signal, process, until};

use super::{ask, monitor};
use crate::site::{Site, assert_fails, parent_of, pool, site, tenant, wait_until_gone};

const ONDEMAND: &str = "pm = ondemand\npm.process_idle_timeout = 1s";

fn tenants(names: &[&str], lines: &str) -> ServerBuilder {
    let pools = names.iter().zip(0..).map(|(name, number)| pool(name, &format!("{}\n{lines}", tenant(number))));
    site().ini(&pools.collect::<String>())
}

fn with_php_ini(builder: ServerBuilder) -> Server {
    let builder = builder.file("php.ini", "memory_limit = 100M").script("limit.php", "echo ini_get('memory_limit');");
    builder.flags(&["-n", "-c", "{dir}/php.ini"]).start()
}

#[test]
fn a_sleeping_tenant_wakes_with_the_php_ini_that_was_loaded() {
    let server = with_php_ini(tenants(&["a", "b", "c"], "pm = ondemand"));
    server.write("php.ini", "memory_limit = 200M");
    assert_eq!(ask(&server, "b", "/limit.php").ok(), "100M");
    server.write("php.ini", "memory_limit = 300M\nallow_call_time_pass_reference = On");
    assert_fails(server.run(&["reload"]), 1, "allow_call_time_pass_reference");
    assert_eq!(ask(&server, "c", "/limit.php").ok(), "100M");
    until("the refused template is gone", || server.templates().len() == 1);
}

#[test]
fn reloads_of_one_pool_share_a_template_for_as_long_as_php_ini_is_the_same() {
    let server = with_php_ini(tenants(&["a", "b", "c"], ""));
    let first = server.templates();
    for name in ["a", "b"] {
        server.run(&["reload", name]).success();
    }
    assert_eq!(server.templates(), first);

    server.write("php.ini", "memory_limit = 200M");
    for name in ["a", "b"] {
        server.run(&["reload", name]).success();
    }
    assert_eq!(["a", "b", "c"].map(|pool| ask(&server, pool, "/limit.php").ok()), ["200M", "200M", "100M"]);
    assert_eq!(server.templates().len(), 2);
    server.run(&["reload", "c"]).success();
    wait_until_gone(first[0]);
}

#[test]
fn tenants_of_one_template_have_caches_and_settings_of_their_own() {
    testbed::needs_extension!(crate::binary(), "apcu");
    let size =
        |number, megabytes| format!("{}\nphp_admin_value[opcache.memory_consumption] = {megabytes}", tenant(number));
    let code =
        "echo apcu_inc('n'), ' ', opcache_get_configuration()['directives']['opcache.memory_consumption'] >> 20;";
    let server = site().ini(&(pool("a", &size(0, 32)) + &pool("b", &size(1, 48)))).script("n.php", code).start();
    assert_eq!(["a", "a", "b"].map(|pool| ask(&server, pool, "/n.php").ok()), ["1 32", "2 32", "1 48"]);
    assert_eq!(server.managers().into_iter().map(parent_of).collect::<Vec<_>>(), [server.templates()[0]; 2]);
}

#[test]
fn a_spare_manager_becomes_the_next_tenants_unless_that_starts_php_in_its_own_way() {
    let own = pool("own", "pm = ondemand\nphp_admin_value[opcache.memory_consumption] = 48");
    let code =
        "echo posix_getppid(), ' ', opcache_get_configuration()['directives']['opcache.memory_consumption'] >> 20;";
    let server = tenants(&["a", "b", "c", "d"], "pm = ondemand").pool(&own).script("who.php", code).start();
    let spare = || server.processes().into_iter().find(|it| it.title().ends_with("spare manager")).map(|it| it.pid);
    let first = testbed::until_some("there is a spare", spare);
    assert!(ask(&server, "own", "/who.php").ok().ends_with(" 48"));
    assert_eq!(ask(&server, "a", "/who.php").ok(), format!("{first} 128"));
    assert_eq!(process::status_field(first, "Uid"), process::status_field(server.worker_of("own"), "Uid"));

    let second = testbed::until_some("there is another", spare);
    process::signal(second, Signal::SIGKILL);
    server.worker_of("b");
    assert_eq!(spare(), None, "two sleeping tenants need none");
}

#[test]
fn a_killed_template_costs_no_request() {
    let server = tenants(&["a", "b"], "pm = ondemand").start();
    let worker = server.worker_of("a");
    process::signal(server.templates()[0], Signal::SIGKILL);
    server.worker_of("b");
    assert_eq!(server.worker_of("a"), worker);
    server.run(&["stop"]).success();
    wait_until_gone(worker);
}

#[test]
fn many_tenants_wake_at_once() {
    let names: Vec<_> = (0..40).map(|number| format!("p{number}")).collect();
    let server = tenants(&names.iter().map(String::as_str).collect::<Vec<_>>(), "pm = ondemand").start();
    process::signal(server.templates()[0], Signal::SIGSTOP);
    let mut connections: Vec<_> = names.iter().map(|name| server.connect_to(name)).collect();
    connections.iter_mut().for_each(|connection| connection.send(&server.request("/pid.php")));
    let waiting = || server.status()["pools"].as_array().unwrap().iter().filter(|pool| pool["queue"] == 1).count();
    until("all wait but the one that gets the spare manager", || waiting() >= names.len() - 1);
    process::signal(server.templates()[0], Signal::SIGCONT);
    connections.iter_mut().for_each(|connection| drop(connection.reply().ok()));
}

#[test]
fn above_the_budget_the_tenants_that_have_been_idle_longest_go_to_sleep() {
    testbed::needs_extension!(crate::binary(), "apcu");
    let fill = "apcu_store('a', str_repeat('a', 20 << 20)); echo posix_getppid();";
    let builder = tenants(&["a", "b", "c", "d"], ONDEMAND).global("cache.max_memory = 96M");
    let server = builder.script("fill.php", fill).start();
    let held = || server.status()["cache_memory_bytes"].as_u64().unwrap() >> 20;
    let _busy = server.hold_on(server.connect_to("a"), "");
    let fill = |pool| {
        let manager: u32 = ask(&server, pool, "/fill.php").ok().parse().unwrap();
        server.wait_for_workers(pool, 0);
        manager
    };
    let [b, c, d] = ["b", "c", "d"].map(fill);
    until("the caches are counted", || held() > 60);
    assert_eq!(server.managers().len(), 4);

    let mut server = server;
    server.append_config("[global]\ncache.max_memory = 64M");
    server.run(&["reload", "--changed"]).success();
    wait_until_gone(b);
    assert!([c, d].into_iter().all(process::is_alive) && server.managers().len() == 3);
    server.worker_of("b");
}

#[test]
fn cpu_time_counts_workers_that_have_gone_and_their_subprocesses() {
    let spin = "do { $used = getrusage(); } while ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec'] < 300000);";
    let builder = tenants(&["a", "b"], "pm.max_requests = 2").global("monitor.listen = {port}");
    let server =
        builder.script("spin.php", spin).script("child.php", "exec('/usr/bin/php -n {root}/spin.php');").start();
    let used = |index: usize| server.status()["pools"][index]["cpu_micros"].as_u64().unwrap() / 1000;
    ask(&server, "a", "/spin.php").ok();
    assert!(used(0) >= 280, "{} ms", used(0));
    ask(&server, "a", "/child.php").ok();
    until("the worker's end is counted", || used(0) >= 600);
    assert!(used(0) < 880 && used(1) < 100, "{} and {} ms", used(0), used(1));
    assert!(monitor(&server, "/metrics").ok().contains("fpm_pool_cpu_seconds_total{pool=\"a\"} 0."));
}

#[test]
fn a_limit_without_a_delegated_cgroup_is_an_error_that_says_what_to_add() {
    if fpm::master::delegation_for(Default::default(), "self").is_ok() {
        testbed::skip!("needs a cgroup that is not delegated");
    }
    let builder = tenants(&["a"], "limit.memory = 64M");
    for flag in ["-t", "-F"] {
        assert_fails(builder.run(&[flag, "-y", "{config}"]), 78, "Add Delegate=yes");
    }
    let mut server = tenants(&["a"], "").start();
    server.append_config("limit.cpu = 0.5");
    assert_fails(server.run(&["reload"]), 1, "Add Delegate=yes");
    server.worker_of("a");
}
