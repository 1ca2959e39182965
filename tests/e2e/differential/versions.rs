//! What php-fpm has changed between versions, where no other topic covers it.

use testbed::http::FORM;
use testbed::{php_is_at_least, skip};

use super::{Twins, each, php, request, run, show, since};

#[test]
fn user_ini_comes_before_or_after_the_body() {
    let twins = Twins::start(|base| {
        base.file("www/.user.ini", "post_max_size = 3\nenable_post_data_reading = 1")
            .file("www/raw/.user.ini", "enable_post_data_reading = 0")
            .script("a.php", "echo count($_POST);")
            .script("raw/a.php", "echo count($_POST), ' ', file_get_contents('php://input');")
    });
    let post = |target| {
        move |server: &_| show(&testbed::Server::send(server, &request(server, target, &[]).post(FORM, "a=bcd")))
    };
    twins.agree(since("8.5", "<0>", "<1>"), post("/a.php"));
    twins.agree(since("8.5", "<0 a=bcd>", "<1 a=bcd>"), post("/raw/a.php"));
}

#[test]
fn getenv_without_a_name_loses_the_params_to_an_input_filter_or_not() {
    let twins = Twins::start(|base| base.pool("php_admin_value[filter.default] = special_chars"));
    twins.agree(since("8.2", "<<b>>", "Undefined index: A"), php("echo getenv()['A'];", &["A=<b>"]));
}

#[test]
fn a_disabled_function_is_gone_or_only_warns() {
    let twins = Twins::start(|base| {
        base.flags(&["-d", "disable_functions=sleep"]).pool("php_admin_value[disable_functions] = usleep")
    });
    each(&["sleep", "usleep"], |name| {
        let code = format!("var_dump(function_exists('{name}'), is_callable('{name}')); {name}(0);");
        twins.agree(since("8.0", "Call to undefined function", "has been disabled"), php(&code, &[]));
    });
}

#[test]
fn older_versions_get_the_later_directives_and_defaults() {
    if php_is_at_least("8.2") {
        skip!("needs a php-fpm before 8.2");
    }
    let test = |setup: &_| run(setup, &["-n", "-tt"]);
    let topic = "Directives and status formats of later versions";
    Twins::new(|base| base.pool("access.suppress_path[] = /a")).differ(topic, ["exit 0", "exit 78"], test);
    Twins::new(|base| base).differ("The default `listen.backlog`", ["backlog = -1", "backlog = 511"], test);
}
