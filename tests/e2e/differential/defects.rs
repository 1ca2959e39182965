//! php-fpm's defects that fpm leaves out. Each test shows the defect too, so that it is known to provoke it.

use std::net::Shutdown;

use testbed::fastcgi::{Record, STDERR, STDIN, STDOUT};
use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Request, Server, needs_root, until_some};

use super::{Twins, each, get, php};

fn pool(name: &str, lines: &str) -> String {
    format!("[{name}]\n{{identity}}\nlisten = {{dir}}/{name}.sock\npm = static\npm.max_children = 1\n{lines}\n")
}

/// The bodies with which these pools answer `/a.php`, in turn.
fn ask_pools(server: &Server, names: &[&str]) -> String {
    let ask = |name| server.request("/a.php").send_to(&server.socket(&format!("{name}.sock"))).unwrap().ok();
    names.iter().map(ask).collect::<Vec<_>>().join(" ")
}

#[test]
fn values_from_params_last_one_request() {
    each(&["PHP_VALUE=precision=5", "PHP_ADMIN_VALUE=precision=5"], |param| {
        let twins = Twins::start(|base| base);
        twins.agree("<5>", php("echo ini_get('precision');", &[param]));
        let code = "echo ini_get('precision');";
        twins.differ("`PHP_VALUE` and `PHP_ADMIN_VALUE` params", ["<14>", "<5>"], php(code, &[]));
        assert!(php("ini_set('precision', 3); echo M_PI;", &[])(&twins.ours).contains("<3.14>"));
    });
}

#[test]
fn a_base_directory_from_a_param_does_not_lock_out_the_next_site() {
    let twins = Twins::start(|base| base.script("one/a.php", "echo 'one';").script("two/a.php", "echo 'two';"));
    for site in ["one", "two", "one"] {
        let param = format!("PHP_ADMIN_VALUE=open_basedir={{root}}/{site}");
        twins.agree(&format!("<{site}>"), |server| get(server, &format!("/{site}/a.php"), &[&param]));
    }
    let next = |server: &Server| get(server, "/two/a.php", &[]);
    twins.differ("`PHP_VALUE` and `PHP_ADMIN_VALUE` params", ["<two>", "Status: 404"], next);
}

#[test]
fn php_value_cannot_override_an_admin_value() {
    let twins = Twins::start(|base| base.pool("php_admin_value[memory_limit] = 77M"));
    let look = php("echo ini_get('memory_limit');", &["PHP_VALUE=memory_limit=1G"]);
    twins.differ("`PHP_VALUE` against `php_admin_value`", ["<77M>", "<1G>"], look);
}

/// Sends half of the body and hangs up, then reads the note that the script may have left.
fn note_after_half_of(request: &Request, server: &Server) -> String {
    let mut connection = server.connect();
    connection.send_records(&request.head());
    connection.send_records(&[Record::new(STDIN, 1, &request.body[..request.body.len() / 2])]);
    connection.socket().shutdown(Shutdown::Write).unwrap();
    connection.records().unwrap();
    // The only worker has finished with that request once it answers another.
    server.get("/missing.php");
    format!("note <{}>", server.read("tmp/note"))
}

#[test]
fn a_form_cut_short_does_not_run_the_script() {
    let field = "x".repeat(40_000);
    let bodies = [(FORM, format!("a={field}").into_bytes()), (MULTIPART, multipart(&[], "f", "f", field.as_bytes()))];
    for (content_type, body) in bodies {
        let twins = Twins::start(|base| base.script("a.php", "file_put_contents('{dir}/tmp/note', 'ran');"));
        twins.differ("A request body cut short", ["note <>", "note <ran>"], |server| {
            note_after_half_of(&server.request("/a.php").post(content_type, &*body), server)
        });
    }
}

#[test]
fn a_streamed_body_cut_short_is_not_passed_off_as_whole() {
    let code = "$body = file_get_contents('php://input'); file_put_contents('{dir}/tmp/note', strlen($body));";
    Twins::start(|base| base.script("a.php", code)).differ(
        "A request body cut short",
        ["note <>", "note <16384>"],
        |server| {
            let request = server.request("/a.php").post("text/plain", [b'x'; 40_000]).param("REQUEST_METHOD", "PUT");
            note_after_half_of(&request, server)
        },
    );
}

#[test]
fn output_after_finishing_is_dropped_and_the_script_goes_on() {
    let code = "$state = 'stopped';
        register_shutdown_function(function () use (&$state) { file_put_contents('{dir}/tmp/note', $state); });
        fastcgi_finish_request(); echo str_repeat('x', 100000); $state = 'finished';";
    Twins::start(|base| base.script("a.php", code)).differ(
        "After `fastcgi_finish_request()`",
        ["finished", "stopped"],
        |server| {
            assert_eq!(server.get("/a.php").ok(), "");
            until_some("the script ends", || Some(server.read("tmp/note")).filter(|note| !note.is_empty()))
        },
    );
}

#[test]
fn a_finished_request_frees_its_connection() {
    // The first script ends when the second has run, or else after a while.
    let first = "fastcgi_finish_request();
        for ($i = 0; $i < (int) $_GET['rounds'] && !file_exists('{dir}/tmp/second'); $i++) usleep(2000);
        touch('{dir}/tmp/first');";
    let second =
        "echo file_exists('{dir}/tmp/first') ? 'after the first' : 'beside the first'; touch('{dir}/tmp/second');";
    let twins = Twins::start(|base| base.pool("pm.max_children = 2").script("1.php", first).script("2.php", second));
    twins.differ("After `fastcgi_finish_request()`", ["beside the first", "after the first"], |server| {
        let rounds = if twins.is_ours(server) { 20_000 } else { 100 };
        let mut connection = server.connect();
        connection.request(&server.request(&format!("/1.php?rounds={rounds}")).keep_alive()).ok();
        connection.request(&server.request("/2.php").keep_alive()).ok()
    });
}

#[test]
fn headers_go_out_before_warnings() {
    let twins = Twins::start(|base| {
        base.script("a.php", "for ($i = 0; $i < 100; $i++) error_log(str_repeat('w', 100)); echo 'page';")
    });
    twins.differ("Order of headers and warnings", [&format!("first {STDOUT}"), &format!("first {STDERR}")], |server| {
        let mut connection = server.connect();
        connection.send(&server.request("/a.php"));
        format!("first {}", connection.record().unwrap().unwrap().kind)
    });
}

#[test]
fn cache_settings_work_per_pool() {
    testbed::needs_extension!(testbed::oracle(), "apcu");
    let code = "echo array_sum(array_slice(opcache_get_status()['memory_usage'], 0, 3)) >> 20, '/', round(apcu_sma_info()['seg_size'] / 1048576);";
    let own = pool("b", "php_admin_value[opcache.memory_consumption] = 48\nphp_admin_value[apc.shm_size] = 8M");
    let twins = Twins::start(|base| base.pool(&own).script("a.php", code));
    twins.agree("128/32", |server| ask_pools(server, &["www"]));
    twins.differ("Opcache, APCu and preload settings of a pool", ["48/8", "/32"], |server| ask_pools(server, &["b"]));
}

#[test]
fn preloading_works_per_pool() {
    let twins = Twins::start(|base| {
        base.pool(&pool("b", "php_admin_value[opcache.preload] = {root}/preload.php"))
            .script("preload.php", "function preloaded() {}")
            .script("a.php", "echo json_encode(function_exists('preloaded'));")
    });
    let topic = "Opcache, APCu and preload settings of a pool";
    twins.differ(topic, ["false true", "false false"], |server| ask_pools(server, &["www", "b"]));
}

#[test]
fn preloading_from_php_ini_reaches_every_pool() {
    let twins = Twins::start(|base| {
        base.flags(&["-d", "opcache.preload={root}/preload.php", "-d", "opcache.preload_user=www-data"])
            .script("preload.php", "function preloaded() { return 'preloaded'; }")
    });
    twins.agree("<preloaded>", php("echo preloaded();", &[]));
}

const COUNT: &str = "echo apcu_inc('visits');";

#[test]
fn pools_of_one_user_share_their_caches() {
    testbed::needs_extension!(testbed::oracle(), "apcu");
    let twins = Twins::start(|base| base.pool(&pool("b", "php_value[precision] = 5")).script("a.php", COUNT));
    twins.agree("1 2 3", |server| ask_pools(server, &["www", "b", "www"]));
}

#[test]
fn pools_of_different_users_share_no_cache() {
    testbed::needs_extension!(testbed::oracle(), "apcu");
    needs_root!();
    let twins = Twins::start(|base| base.pool(&pool("b", "user = nobody\ngroup = nogroup")).script("a.php", COUNT));
    twins.differ("Caches of different users", ["1 1 2", "1 2 3"], |server| ask_pools(server, &["www", "b", "www"]));
}
