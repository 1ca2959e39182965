//! The places where fpm takes a shorter way through PHP than php-fpm does, and must get the same result.

use testbed::{Server, oracle, skip};

use crate::fpm;

const ONE_WORKER: &str = "pm.max_children = 1\nphp_admin_value[display_errors] = 1\nphp_admin_value[html_errors] = 0";

#[test]
fn the_time_limit_ends_each_endless_script_and_no_other() {
    let server = fpm()
        .pool(ONE_WORKER)
        .pool("php_value[max_execution_time] = 1")
        .script("endless.php", "while (true);")
        .script(
            "renewed.php",
            &format!("for ($i = 0; $i < 3; $i++) {{ set_time_limit(1); {} }} echo 'done';", burn(0.5)),
        )
        .script("lifted.php", &format!("{} set_time_limit(0); {} echo 'done';", burn(0.2), burn(1.2)))
        .start();
    for _ in 0..2 {
        assert!(server.get("/endless.php").text().contains("Maximum execution time of 1 second exceeded"));
    }
    assert_eq!([server.get("/renewed.php").ok(), server.get("/lifted.php").ok()], ["done", "done"]);
}

#[test]
fn the_time_limit_holds_whether_long_or_short_requests_came_before() {
    let server = fpm()
        .pool(ONE_WORKER)
        .pool("php_value[max_execution_time] = 1")
        .script("endless.php", "while (true);")
        .script("short.php", "echo 'done';")
        .script("long.php", &format!("{} echo 'done';", burn(0.6)))
        .start();
    // The limit is kept in one way after a long request, and in the other again after a hundred short ones.
    for short_ones in [0, 150] {
        assert_eq!([server.get("/long.php").ok(), server.get("/long.php").ok()], ["done", "done"]);
        (0..short_ones).for_each(|_| assert_eq!(server.get("/short.php").ok(), "done"));
        assert!(server.get("/endless.php").text().contains("Maximum execution time of 1 second exceeded"));
    }
}

/// PHP code that uses this much CPU time.
pub fn burn(seconds: f64) -> String {
    let used = "(($u = getrusage())['ru_utime.tv_sec'] + $u['ru_stime.tv_sec'] + ($u['ru_utime.tv_usec'] + $u['ru_stime.tv_usec']) / 1e6)";
    format!("for ($end = {used} + {seconds}; {used} < $end;);")
}

#[test]
fn filter_input_and_odd_names_in_server_are_as_in_php_fpm() {
    if !oracle().exists() {
        skip!("needs a php-fpm of this version");
    }
    let code = "$odd = array_filter($_SERVER, fn ($name) => preg_match('/odd|^12$/i', $name), ARRAY_FILTER_USE_KEY);
        $_SERVER['HTTP_ODD'] = 'changed'; unset($_SERVER['PHP_SELF']);
        var_export([$odd, filter_input(INPUT_SERVER, 'HTTP_ODD'), filter_has_var(INPUT_SERVER, 'PHP_SELF'),
            array_keys(filter_input_array(INPUT_SERVER)), $_SERVER['HTTP_ODD'], isset($_SERVER['PHP_SELF'])]);";
    let answers = [fpm(), Server::builder(oracle())].map(|builder| {
        let server = builder.pool(ONE_WORKER).script("t.php", code).start();
        ["", "filter.default=special_chars"].map(|setting| {
            let names = ["HTTP_ODD", "ODD.DOT", "ODD[a][]", " odd blank", "12"];
            let request = names.iter().fold(server.request("/t.php"), |request, name| request.param(name, "<b>"));
            server.send(&request.param("PHP_VALUE", setting)).ok()
        })
    });
    assert!(answers[0][0].contains("'ODD_DOT' => '<b>'"), "{}", answers[0][0]);
    assert_eq!(answers[0], answers[1]);
}

#[test]
fn pools_that_share_a_cache_each_read_their_own_settings() {
    let pool = |name: &str, listen: &str, size: &str| {
        format!(
            "[{name}]\n{{identity}}\nlisten = {listen}\npm = static\npm.max_children = 1\nphp_admin_value[post_max_size] = {size}\n"
        )
    };
    let server = fpm()
        .flags(&["-d", "opcache.file_update_protection=0"])
        .ini(&(pool("www", "{listen}", "3M") + &pool("other", "{dir}/other.sock", "4M")))
        .script("t.php", "echo ini_get('post_max_size'), ' ', opcache_get_status()['opcache_statistics']['hits'];")
        .start();
    assert_eq!(server.get("/t.php").ok(), "3M 0");
    assert_eq!(server.request("/t.php").send_to(&server.socket("other.sock")).unwrap().ok(), "4M 1");
}

#[test]
fn a_function_that_one_pool_or_request_disables_is_gone_there_alone() {
    let other = "[other]\n{identity}\nlisten = {dir}/other.sock\npm = static\npm.max_children = 1";
    let server = fpm()
        .flags(&["-d", "opcache.file_update_protection=0"])
        .pool(&format!("pm.max_children = 1\n{other}\nphp_admin_value[disable_functions] = exec"))
        .script("t.php", "try { echo @exec('echo ran') ?? 'disabled'; } catch (Error $error) { echo 'disabled'; }")
        .start();
    assert_eq!(server.get("/t.php").ok(), "ran");
    assert_eq!(server.request("/t.php").send_to(&server.socket("other.sock")).unwrap().ok(), "disabled");
    assert_eq!(
        server.send(&server.request("/t.php").param("PHP_ADMIN_VALUE", "disable_functions=exec")).ok(),
        "disabled"
    );
    assert_eq!(server.get("/t.php").ok(), "ran");
}
