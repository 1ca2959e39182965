//! What a script learns about its request.

use testbed::http::{FORM, MULTIPART, multipart};

use super::{Twins, each, php, show};

#[test]
fn server_variables() {
    let rows: &[(&str, &[&str], &str)] = &[
        ("echo implode(' ', array_keys($_SERVER));", &["A=1", "B=2"], "B A HTTP_HOST"),
        (
            "echo implode(' ', array_keys($_SERVER));",
            &["HTTP_AUTHORIZATION=Basic YTpi"],
            "FCGI_ROLE PHP_SELF PHP_AUTH_USER",
        ),
        (
            "echo $_SERVER['FROM_POOL'], getenv('FROM_POOL'), getenv('FROM_POOL', true);",
            &["FROM_POOL=param"],
            "<paramparampool>",
        ),
        ("var_export([getenv('A'), getenv('A', true), getenv('NONE'), getenv('FCGI_ROLE')]);", &["A=1"], "1 => false"),
        ("print_r(getenv());", &["A=1"], "[FROM_POOL] => pool"),
        ("print_r($_ENV);", &["A=1"], "<Array\n(\n)\n>"),
        ("print_r(filter_input_array(INPUT_SERVER, ['A' => FILTER_VALIDATE_INT]));", &["A=1"], "[A] => 1"),
        ("print_r([$_SERVER['a_b_c'], $_SERVER['L']]);", &["a.b c=1", "L[x]=2"], "[x] => 2"),
        ("var_dump($_SERVER['EMPTY'], $_SERVER['7']);", &["EMPTY=", "7=seven"], "string(0)"),
        ("echo `echo \"[\\$A]\"`;", &["A=1"], "<[]\n>"),
        ("putenv('LEFT=over'); echo getenv('LEFT');", &[], "<over>"),
        (
            "var_dump(getenv('LEFT'), isset($_SERVER['LEFT']), isset($_SERVER['A']));",
            &[],
            "bool(false)\nbool(false)\nbool(false)",
        ),
        (
            "var_dump(abs($_SERVER['REQUEST_TIME_FLOAT'] - microtime(true)) < 60, is_int($_SERVER['REQUEST_TIME']));",
            &[],
            "true)\nbool(true",
        ),
        ("var_dump($_SERVER['HTTP_PROXY'] ?? null, getenv('HTTP_PROXY'));", &["HTTP_PROXY=evil"], "NULL\nbool(false)"),
        (
            "print_r([$_GET, $_COOKIE, $_REQUEST]);",
            &["QUERY_STRING=a=1&b[]=%20", "HTTP_COOKIE=c=3; d=x%2By"],
            "[d] => x+y",
        ),
    ];
    let twins = Twins::start(|base| base.pool("env[FROM_POOL] = pool"));
    each(rows, |(code, changes, expected)| twins.agree(expected, php(code, changes)));
}

#[test]
fn env_and_argv_follow_php_ini() {
    let twins = Twins::start(|base| base.flags(&["-n", "-d", "register_argc_argv=1"]).pool("env[FROM_POOL] = pool"));
    twins.agree(
        "[A] => 1",
        php("unset($_ENV['REQUEST_TIME'], $_ENV['REQUEST_TIME_FLOAT']); print_r($_ENV);", &["A=1", "HTTP_PROXY=evil"]),
    );
    twins.agree("a,b 2>", php("echo implode(',', $_SERVER['argv']), ' ', $_SERVER['argc'];", &["QUERY_STRING=a+b"]));
}

#[test]
fn authentication() {
    let rows = [
        ("Basic dXNlcjpwYXNzOndvcmQ=", r#"{"PHP_AUTH_USER":"user","PHP_AUTH_PW":"pass:word"}"#),
        ("basic dXNlcjp4", r#"{"PHP_AUTH_USER":"user","PHP_AUTH_PW":"x"}"#),
        ("Basic !!!", "<[]>"),
        ("Digest username=\"a\"", r#"{"PHP_AUTH_DIGEST":"username=\"a\""}"#),
        ("Bearer token", "<[]>"),
    ];
    let code = "echo json_encode(array_filter($_SERVER, fn ($name) => strpos($name, 'PHP_AUTH') === 0, ARRAY_FILTER_USE_KEY));";
    let twins = Twins::start(|base| base);
    each(&rows, |(header, expected)| twins.agree(expected, php(code, &[&format!("HTTP_AUTHORIZATION={header}")])));
    twins.agree("<[]>", php(code, &[]));
}

#[test]
fn request_headers() {
    let changes =
        ["HTTP_X_ONE_TWO=1", "HTTP_PROXY=p", "CONTENT_TYPE=", "CONTENT_LENGTH=", "HTTP_=x", "HTTP_lower_case=2"];
    let twins = Twins::start(|base| base);
    twins.agree("[X-One-Two] => 1", php("print_r(getallheaders());", &changes));
    twins.agree("[Content-Length] => \n", php("print_r(apache_request_headers());", &changes));
}

#[test]
fn bodies() {
    let code = "foreach ($_FILES as &$file) $file['tmp_name'] = is_uploaded_file($file['tmp_name']) ? md5_file($file['tmp_name']) : '';
        echo json_encode([$_POST, $_FILES, strlen(file_get_contents('php://input')), strlen(file_get_contents('php://input'))]);";
    let limits = "php_value[post_max_size] = 200K\nphp_value[upload_max_filesize] = 100K";
    let twins = Twins::start(|base| base.pool(limits).script("a.php", code));
    let upload = |size| multipart(&[("a", "1")], "f", "x.bin", &vec![7; size]);
    let bodies = [
        (FORM, b"a=1&b[]=%C3%BC".to_vec(), r#"[{"a":"1","b":["\u00fc"]},[],14,14]"#),
        ("application/json", b"{}".to_vec(), "[[],[],2,2]"),
        ("", b"a=1".to_vec(), "[[],[],3,3]"),
        (FORM, Vec::new(), "[[],[],0,0]"),
        (MULTIPART, upload(90_000), r#""error":0,"size":90000"#),
        (MULTIPART, upload(150_000), r#""error":1,"size":0"#),
        (MULTIPART, upload(300_000), "exceeds the limit of 204800 bytes"),
        ("multipart/form-data", upload(1), "Missing boundary"),
    ];
    each(&[0, 1, 2, 3, 4, 5, 6, 7], |row| {
        let (content_type, body, expected) = &bodies[row];
        twins.agree(expected, |server| show(&server.send(&server.request("/a.php").post(content_type, &**body))));
    });
    twins.agree("[[],[],3,3]", |server| {
        show(&server.send(&server.request("/a.php").post(FORM, "a=1").without("CONTENT_TYPE")))
    });
}

#[test]
fn sessions() {
    let twins = Twins::start(|base| base.pool("php_value[session.save_path] = {dir}/tmp"));
    for expected in ["<1>", "<2>"] {
        twins.agree(
            expected,
            php("session_start(); echo $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1;", &["HTTP_COOKIE=PHPSESSID=abc"]),
        );
    }
    twins.agree("Set-Cookie: PHPSESSID=chosen; path=/\n", php("session_id('chosen'); session_start();", &[]));
}
