//! The layers of PHP settings: pool, params, php.ini sections and `.user.ini`.

use testbed::ServerBuilder;

use super::{Twins, each, get, php, since};

#[test]
fn the_sapi_registers_its_entries() {
    let code = "echo serialize(ini_get_all('cgi-fcgi'));";
    let expected =
        r#""cgi.fix_pathinfo";a:3:{s:12:"global_value";s:1:"1";s:11:"local_value";s:1:"1";s:6:"access";i:4;}"#;
    Twins::start(|base| base.flags(&["-n"])).agree(expected, php(code, &[]));
}

#[test]
fn every_other_setting_starts_the_same() {
    Twins::start(|base| base).agree("[opcache.enable] => 1", php("print_r(ini_get_all(null, false));", &[]));
}

#[test]
fn pool_values() {
    let lines = "php_value[precision] = 5\nphp_admin_value[memory_limit] = 77M\nphp_flag[html_errors] = off\n\
        php_admin_flag[display_errors] = on\nphp_value[max_file_uploads] = 3\nphp_value[serialize_precision] = -7\n\
        php_admin_value[no_such] = 1\nphp_admin_value[opcache.enable] = 0\nphp_admin_value[date.timezone] = Asia/Tokyo";
    let rows = [
        ("echo M_PI, ini_set('precision', 3), M_PI;", "<3.141653.14>"),
        ("echo json_encode(ini_get_all()['precision']);", r#"{"global_value":"5","local_value":"5","access":7}"#),
        ("ini_set('precision', 3); ini_restore('precision'); echo ini_get('precision');", "<5>"),
        ("var_dump(ini_set('memory_limit', '1G'), ini_get('memory_limit'));", "bool(false)\nstring(3) \"77M\""),
        ("echo json_encode(ini_get_all()['memory_limit']);", r#""access":4"#),
        ("str_repeat('x', 80 << 20);", "Allowed memory size of 80740352 bytes"),
        ("echo ini_get('html_errors'), ini_get('display_errors'), ini_get('max_file_uploads');", "<013>"),
        ("echo ini_get('serialize_precision');", "<-1>"),
        ("var_dump(opcache_get_status()['opcache_enabled'] ?? false);", "bool(false)"),
        ("echo date('H', 0);", "<09>"),
    ];
    let twins = Twins::start(|base| base.pool(lines).pool("catch_workers_output = yes"));
    each(&rows, |(code, expected)| twins.agree(expected, php(code, &[])));
    twins.theirs.wait_for_log("Unable to set php_admin_value 'no_such'");
    twins.ours.wait_for_log("Unable to set php_admin_value 'no_such'");
}

#[test]
fn a_pool_loads_its_own_extensions() {
    let lines = "php_admin_value[extension] = ctype.so\nphp_value[extension] = calendar\n\
        [b]\n{identity}\nlisten = {dir}/b.sock\npm = static\npm.max_children = 1";
    let code = "echo (int) (function_exists('ctype_digit') && ctype_digit('1')), (int) extension_loaded('calendar');";
    // Without opcache, older versions of php-fpm crash here.
    let flags = since("8.2", &["-n"][..], &["-n", "-d", "zend_extension=opcache"]);
    let twins = Twins::start(|base| base.flags(flags).pool(lines).script("a.php", code));
    for _ in 0..2 {
        twins.agree("<11>", |server| get(server, "/a.php", &[]));
    }
    twins.agree("00", |server| server.request("/a.php").send_to(&server.socket("b.sock")).unwrap().ok());
}

#[test]
fn a_pool_adds_to_the_disabled_functions_and_classes() {
    let lines = "php_admin_value[disable_functions] = exec, passthru\nphp_admin_value[disable_classes] = SplStack";
    let twins = Twins::start(|base| base.flags(&["-d", "disable_functions=system"]).pool(lines));
    let code = "echo json_encode(array_map('function_exists', ['system', 'exec', 'passthru', 'popen'])), ini_get('disable_functions');";
    twins.agree("<[false,false,false,true]exec, passthru>", php(code, &[]));
    let look = php("ini_set('display_errors', 1); new SplStack; echo 'made';", &[]);
    twins.agree(since("8.5", "<made>", "has been disabled"), look);
}

#[test]
fn params_set_values() {
    let rows: &[(&[&str], &str, &str)] = &[
        (&["PHP_VALUE=precision=5\nuser_agent=\"a b\""], "echo M_PI, ini_get('user_agent');", "<3.1416a b>"),
        (&["PHP_VALUE=error_reporting=E_ERROR|E_PARSE"], "echo error_reporting();", "<5>"),
        (&["PHP_VALUE=precision=5"], "ini_set('precision', 3); echo M_PI;", "<3.14>"),
        (&["PHP_VALUE=max_file_uploads=3"], "echo ini_get('max_file_uploads');", "<3>"),
        (&["PHP_VALUE=auto_prepend_file={root}/first.php"], "echo 'second';", "<first second>"),
        (
            &[
                "PHP_VALUE=post_max_size=1",
                "REQUEST_METHOD=POST",
                "CONTENT_TYPE=application/x-www-form-urlencoded",
                "CONTENT_LENGTH=2",
            ],
            "",
            "limit of 1 bytes",
        ),
        (&["PHP_ADMIN_VALUE=precision=5"], "var_dump(ini_set('precision', 3));", "bool(false)"),
        (&["PHP_ADMIN_VALUE=precision=5", "PHP_VALUE=precision=4"], "echo M_PI;", "<3.1416>"),
        (&["PHP_ADMIN_VALUE=from=param"], "echo ini_get('from');", "<param>"),
        (&["PHP_ADMIN_VALUE=open_basedir={root}"], "var_dump(@file_exists('/etc/passwd'));", "bool(false)"),
        (&["PHP_ADMIN_VALUE=disable_functions=exec"], "var_dump(function_exists('exec'));", "bool(false)"),
        (&["PHP_VALUE=no_such=1"], "", "Passing INI directive through FastCGI: unable to set 'no_such'"),
        (&["PHP_VALUE=a[]=1"], "", "Passing INI directive through FastCGI: only classic entries are allowed"),
        (&["PHP_VALUE=precision"], "", "Passing INI directive through FastCGI: empty value for key 'precision'"),
    ];
    // php-fpm keeps these values, so each row gets new servers.
    each(rows, |(changes, code, expected)| {
        let twins =
            Twins::start(|base| base.pool("php_admin_value[from] = pool").script("first.php", "echo 'first ';"));
        twins.agree(expected, php(code, changes));
    });
}

const REPORT: &str =
    "echo ini_get('precision'), ' ', ini_get('user_agent'), ' ', json_encode(ini_set('precision', 9) !== false);";

fn site(base: ServerBuilder) -> ServerBuilder {
    ["a.php", "sub/a.php", "sub/deep/a.php", "other/a.php"].iter().fold(base, |base, name| base.script(name, REPORT))
}

#[test]
fn php_ini_sections_apply_by_host_and_path() {
    let ini = "user_agent = base\n[HOST=example.test]\nprecision = 3\nuser_agent = host\n\
        [PATH={root}/sub]\nprecision = 4\n[PATH={root}/sub/deep/]\nuser_agent = deep\n";
    let rows = [
        ("/a.php", "localhost", "<14 base true>"),
        ("/a.php", "Example.TEST", "<3 host false>"),
        ("/sub/a.php", "example.test", "<4 host false>"),
        ("/sub/deep/a.php", "localhost", "<4 deep false>"),
        ("/other/a.php", "localhost", "<14 base true>"),
    ];
    let twins = Twins::start(|base| site(base).file("php.ini", ini).flags(&["-c", "{dir}/php.ini"]));
    each(&rows, |(target, host, expected)| {
        twins.agree(expected, |server| get(server, target, &[&format!("SERVER_NAME={host}")]))
    });
}

#[test]
fn user_ini_files_apply_from_the_root_down() {
    let files = |base| {
        site(base)
            .file(".user.ini", "user_agent = above")
            .file("www/.user.ini", "precision = 3\nfile_uploads = 0\nmemory_limit = 1G")
            .file("www/sub/.user.ini", "precision = 4\nuser_agent = sub")
            .file("www/sub/deep/.user.ini", "user_agent = deep")
            .file("www/other/own.ini", "precision = 7")
            .pool("php_admin_value[memory_limit] = 77M")
    };
    let rows: &[(&str, &[&str], &str)] = &[
        ("/a.php", &[], "<3  true>"),
        ("/sub/deep/a.php", &[], "<4 deep true>"),
        ("/other/a.php", &[], "<3  true>"),
        ("/sub/a.php", &["DOCUMENT_ROOT={root}/"], "<4 sub true>"),
        ("/a.php", &["-DOCUMENT_ROOT"], "<14  true>"),
    ];
    let twins = Twins::start(files);
    each(rows, |(target, changes, expected)| twins.agree(expected, |server| get(server, target, changes)));
    twins.agree("<1 77M>", php("echo ini_get('file_uploads'), ' ', ini_get('memory_limit');", &[]));
    twins.agree("<3  true>", |server| {
        server.write("www/.user.ini", "precision = 8");
        get(server, "/a.php", &[])
    });

    let outside = |server: &_| get(server, "/sub/deep/a.php", &["DOCUMENT_ROOT=/elsewhere"]);
    Twins::start(files).agree("<14 deep true>", outside);
    Twins::start(|base| files(base).flags(&["-d", "user_ini.filename=own.ini"]))
        .agree("<7 ", |server| get(server, "/other/a.php", &[]));
    Twins::start(|base| files(base).flags(&["-d", "user_ini.filename="]))
        .agree("<14 ", |server| get(server, "/a.php", &[]));
    Twins::start(|base| files(base).flags(&["-d", "user_ini.cache_ttl=-1"])).agree("<8 ", |server| {
        server.get("/a.php");
        server.write("www/.user.ini", "precision = 8");
        get(server, "/a.php", &[])
    });
}
