//! The INI dialect: what a line means, and which lines are mistakes.

use testbed::ServerBuilder;

use super::{Twins, and_since, each, php, run, since};

#[test]
fn values() {
    let rows = [
        ("plain", "plain"),
        ("  two  words   ", "two  words"),
        ("value ; comment", "value"),
        ("\"a ; b\" ; comment", "a ; b"),
        ("a#b", "a#b"),
        ("yes", "1"),
        ("On", "1"),
        ("TRUE", "1"),
        ("\"yes\"", "yes"),
        ("'no'", "no"),
        ("007", "007"),
        ("-5", "-5"),
        ("1.50", "1.50"),
        ("128M", "128M"),
        ("/a/b:/c/d", "/a/b:/c/d"),
        ("6 & 3", "2"),
        ("(1 | 4) ^ 1", "4"),
        ("~0", "-1"),
        ("!1", "0"),
        ("E_ERROR | E_PARSE", "5"),
        ("PHP_OS", "Linux"),
        ("\"PHP_OS\"", "PHP_OS"),
        ("NOT_A_CONSTANT", "NOT_A_CONSTANT"),
        (r#""a \"b\" \\ c\n""#, r#"a "b" \ c\n"#),
        (r"'a \\ ${FROM_ENV}'", r"a \\ ${FROM_ENV}"),
        ("a \"b\" c", "abc"),
        ("\"a\"'b'c", "abc"),
        ("\"a=b\"", "a=b"),
        ("${FROM_ENV}", "outside"),
        ("\"<${FROM_ENV}>\"", "<outside>"),
        ("a${FROM_ENV}b${UNSET}c", "aoutsidebc"),
        ("${from_flag}", "defined"),
        ("${from_ini}", "in php.ini"),
        ("$pool", "www"),
        ("$pool.example", "www.example"),
        ("'a-$pool-$pool'", "a-www-www"),
        ("grüße", "grüße"),
    ];
    let lines: String = rows.iter().enumerate().map(|(index, (text, _))| format!("env[V{index}] = {text}\n")).collect();
    let twins = Twins::start(|base| {
        let base = base.file("php.ini", "from_ini = \"in php.ini\"").env("FROM_ENV", "outside");
        base.flags(&["-n", "-c", "{dir}/php.ini", "-d", "from_flag=defined"]).pool(&lines)
    });
    each(&rows.iter().enumerate().collect::<Vec<_>>(), |(index, (_, value))| {
        twins.agree(&format!("<{value}>"), php(&format!("echo getenv('V{index}');"), &[]));
    });
}

#[test]
fn php_values_are_evaluated_by_php() {
    let rows = [
        ("error_reporting", "E_ALL & ~E_NOTICE & ~E_DEPRECATED", "E_ALL & ~E_NOTICE & ~E_DEPRECATED"),
        ("user_agent", "PHP_VERSION", "PHP_VERSION"),
        ("from", "\"E_ALL & 1\"", "'E_ALL & 1'"),
        ("docref_root", "off", "''"),
        ("docref_ext", "none", "''"),
        ("error_prepend_string", "null", "''"),
        ("error_append_string", "PHP_OS \"-$pool\"", "'Linux-www'"),
        ("include_path", "${include_path}\":/extra\"", "'/base:/extra'"),
    ];
    let lines: String = rows.iter().map(|(name, text, _)| format!("php_value[{name}] = {text}\n")).collect();
    let twins = Twins::start(|base| base.flags(&["-d", "include_path=/base"]).pool(&lines));
    each(&rows, |(name, _, value)| {
        let code = format!("echo ini_get('{name}') === (string) ({value}) ? 'equal' : ini_get('{name}');");
        twins.agree("<equal>", php(&code, &[]));
    });
}

#[test]
fn fallbacks_for_variables_follow_the_php_version() {
    let twins = Twins::start(|base| base.pool("env[A] = \"<${UNSET:-fallback}>\""));
    let look = php("echo getenv('A');", &[]);
    if testbed::php_is_at_least("8.3") {
        twins.agree("<<fallback>>", look);
    } else {
        twins.differ("`${NAME:-fallback}`", ["<<fallback>>", "<<>>"], look);
    }
}

#[test]
fn lines_that_load() {
    let rows = [
        ("clear_env = off", "clear_env = no"),
        ("clear_env = none", "clear_env = no"),
        ("clear_env =", "clear_env = no"),
        ("catch_workers_output = On", "catch_workers_output = yes"),
        ("catch_workers_output = 1", "catch_workers_output = yes"),
        ("pm.max_requests =", "pm.max_requests = 0"),
        ("pm.max_requests = \"12\"", "pm.max_requests = 12"),
        ("listen.backlog = -1", "listen.backlog = -1"),
        ("request_terminate_timeout = 90", "request_terminate_timeout = 90s"),
        ("request_terminate_timeout = 90s", "request_terminate_timeout = 90s"),
        ("request_terminate_timeout = 2m", "request_terminate_timeout = 120s"),
        ("request_terminate_timeout = 2h", "request_terminate_timeout = 7200s"),
        ("request_terminate_timeout = 1d", "request_terminate_timeout = 86400s"),
        ("PM.Max_Requests = 7", "pm.max_requests = 7"),
        ("pm = ONDEMAND", "pm = ondemand"),
        ("\t pm.max_requests\t=7\t", "pm.max_requests = 7"),
        ("pm.max_requests = 1\npm.max_requests = 2", "pm.max_requests = 2"),
        ("; pm.max_requests = 1\n\n   ; more", "pm.max_requests = 0"),
        ("[GLOBAL]\nlog_limit = 2000\n[WWW] ; again\npm.max_requests = 3", "pm.max_requests = 3"),
        ("listen = {dir}/$pool-$pool.sock", "listen = {dir}/www-www.sock"),
        ("env[A] = 1\nenv[B] = 2", "env[B] = 2\nenv[A] = 1"),
        ("env[\"A\"] = 1\nenv['B'] = 2", "env[B] = 2\nenv[A] = 1"),
        ("php_flag[html_errors] = on\nphp_admin_flag[log_errors] = off", "php_admin_value[log_errors] = 0"),
        ("php_value[error_reporting] = E_ERROR | E_PARSE", "php_value[error_reporting] = 5"),
        ("pm.max_requests = E_PARSE", "pm.max_requests = 4"),
    ];
    let later = [("clear_env = \"false\"", "clear_env = no"), ("clear_env = 0", "clear_env = no")];
    each(&and_since(&rows, "8.2", &later), |(lines, expected)| {
        Twins::new(|base| base.pool(lines)).load_alike(&["-n"], expected)
    });
}

#[test]
fn lines_that_are_refused() {
    let rows = [
        ("no_such = 1", "unknown entry 'no_such'"),
        ("no_such[a] = 1", "unknown directive 'no_such'"),
        ("listen.setfib = 1", "unknown entry 'listen.setfib'"),
        ("log_level = debug", "unknown entry 'log_level'"),
        ("[global]\npm = static", "unknown entry 'pm'"),
        ("# a comment", "value is NULL for a ZEND_INI_PARSER_ENTRY"),
        ("clear_env", "value is NULL for a ZEND_INI_PARSER_ENTRY"),
        ("env[A] = \"open\nclosed\"", "syntax error"),
        ("env[A] = a=b", "syntax error"),
        ("env[A] = (1", "syntax error"),
        ("clear_env = maybe", "unable to parse value for entry 'clear_env': invalid boolean value"),
        ("php_flag[html_errors] = maybe", "error while parsing 'php_flag[html_errors]' : invalid boolean value"),
        ("pm.max_requests = 1k", "is not a valid number (greater or equal than zero)"),
        ("pm.max_requests = 1.5", "is not a valid number (greater or equal than zero)"),
        ("request_terminate_timeout =", "invalid time value"),
        ("request_terminate_timeout = 5x", "unknown suffix used in time value"),
        ("env[A] =", "empty value"),
        ("env[A] = ${UNSET}", "empty value"),
        ("env[] = 1", since("8.2", "You must provide a key for field 'env'", "ERROR: [{dir}/fpm.conf:")),
        ("[global]\nenv[A] = 1", "Array are not allowed in the global section"),
        ("[global]\npid = {dir}/$pool.pid", "'$pool'"),
    ];
    each(&rows, |(lines, message)| Twins::new(|base| base.pool(lines)).refuse_alike(message));
}

#[test]
fn an_include_from_a_missing_folder_is_refused() {
    let twins = Twins::new(|base| base.pool("include = {dir}/missing/*.conf"));
    let refusal = "Unable to globalize '{dir}/missing/*.conf' (ret=2) from {dir}/fpm.conf at line";
    if testbed::php_is_at_least("8.5") {
        twins.differ("An `include` from a missing folder", [refusal, "exit 0"], |setup| run(setup, &["-n", "-t"]));
    } else {
        twins.refuse_alike(refusal);
    }
}

#[test]
fn a_mistake_is_reported_with_its_file_and_line() {
    let twins = Twins::new(|base| base.pool("include = {dir}/more.conf").file("more.conf", "; one\n\nno_such = 1\n"));
    twins.refuse_alike("ERROR: [{dir}/more.conf:3] unknown entry 'no_such'");
    twins.refuse_alike("ERROR: failed to load configuration file '{dir}/fpm.conf'");
    Twins::new(|base| base.pool("pm.max_children = 0")).refuse_alike("ERROR: failed to post process the configuration");
}

#[test]
fn every_mistake_is_reported_in_one_run() {
    let twins = Twins::new(|base| base.pool("first_mistake = 1\nsecond_mistake = 1"));
    twins.differ("Several mistakes", ["true", "false"], |setup| {
        run(setup, &["-t"]).contains("second_mistake").to_string()
    });
}

#[test]
fn the_first_array_entry_wins_and_admin_beats_the_rest() {
    let lines = "env[A] = first\nenv[A] = second\nphp_value[precision] = 3\nphp_value[precision] = 4\n\
        php_admin_value[user_agent] = admin\nphp_value[user_agent] = plain\nphp_value[from] = plain\nphp_admin_value[from] = admin";
    let code = "echo getenv('A'), ini_get('precision'), ini_get('user_agent'), ini_get('from');";
    Twins::start(|base| base.pool(lines)).agree("<first3adminadmin>", php(code, &[]));
}

#[test]
fn includes_are_sorted_and_carry_the_section_both_ways() {
    let twins = Twins::new(|base| {
        base.file("d/2.conf", "pm.max_requests = 2\n[second]\n{identity}\nlisten = {dir}/2.sock\npm = static")
            .file("d/1.conf", "pm.max_requests = 1")
            .file("d/.hidden.conf", "no_such = 1")
            .file("d/folder.conf/inner", "no_such = 1")
            .pool("include = {dir}/d/*.conf\npm.max_children = 9")
    });
    twins.load_alike(&["-n"], "pm.max_requests = 2");
    twins.load_alike(&["-n"], "pm.max_children = 9");
}

#[test]
fn an_include_that_matches_nothing_is_a_warning() {
    each(&["{dir}/*.none", "{dir}/plain.none"], |pattern| {
        let twins = Twins::new(|base| {
            base.pool("include = {dir}/more.conf").file("more.conf", &format!("include = {pattern}"))
        });
        let warning =
            format!("WARNING: Nothing matches the include pattern '{pattern}' from {{dir}}/more.conf at line 1.");
        twins.both_say(&warning, |setup| run(setup, &["-n", "-t"]));
        twins.load_alike(&["-n"], "[www]");
    });
}

#[test]
fn includes_nest_five_files_deep() {
    let nested = |files: usize| {
        Twins::new(|base| {
            let link =
                |base: ServerBuilder, n| base.file(&format!("{n}.conf"), &format!("include = {{dir}}/{}.conf", n + 1));
            (2..files)
                .fold(base, link)
                .file(&format!("{files}.conf"), "pm.max_requests = 8")
                .pool("include = {dir}/2.conf")
        })
    };
    nested(5).load_alike(&["-n"], "pm.max_requests = 8");
    nested(6).refuse_alike("5");
}

#[test]
fn relative_paths_take_the_prefix() {
    let paths = "listen = run/a.sock\naccess.log = log/access\nslowlog = log/slow\nchdir = run";
    let rows = [
        ("", "listen = {dir}/p/run/a.sock"),
        ("prefix = {dir}/p/$pool", "access.log = {dir}/p/www/log/access"),
        ("prefix = www", "slowlog = {dir}/p/www/log/slow"),
        ("include = etc/*.conf", "pm.max_requests = 4"),
        ("[global]\npid = run/pid\nerror_log = log/error", "pid = {dir}/p/run/pid"),
        ("php_value[error_log] = log/php", "php_value[error_log] = {dir}/p/log/php"),
        ("php_admin_value[error_log] = syslog", "php_admin_value[error_log] = syslog"),
        ("php_admin_value[sendmail_path] = bin/mail", "php_admin_value[sendmail_path] = {dir}/p/bin/mail"),
        ("php_value[soap.wsdl_cache_dir] = cache", "php_value[soap.wsdl_cache_dir] = {dir}/p/cache"),
        ("php_value[upload_tmp_dir] = uploads", "php_value[upload_tmp_dir] = uploads"),
        ("chroot = www\nchdir = /run\nphp_value[error_log] = log/php", "php_value[error_log] = log/php"),
        ("prefix = www\nchroot = $prefix\nchdir = /run", "chroot = {dir}/p/www"),
    ];
    each(&rows, |(lines, expected)| {
        let twins = Twins::new(|base| {
            ["p/run", "p/log", "p/www/run", "p/www/log"].iter().for_each(|folder| base.scratch().mkdir(folder));
            base.file("p/etc/a.conf", "pm.max_requests = 4").pool(paths).pool(lines)
        });
        twins.load_alike(&["-n", "-p", "{dir}/p"], expected);
    });
}

const CLEAN: &str = "error_log = {dir}/error.log\n[www]\n{identity}\nlisten = {listen}\npm = static\n\
    pm.max_children = 1\nrequest_terminate_timeout = 5m\n\
    env[A] = \"b\" ; why\nphp_value[precision] = 5\ninclude = {dir}/none*\n";

#[test]
fn lines_before_any_section_are_global_and_may_end_in_crlf() {
    for text in [CLEAN.into(), CLEAN.replace('\n', "\r\n"), CLEAN.trim_end().into()] {
        Twins::new(|base| base.verbatim("fpm.conf", &text)).load_alike(&["-n"], "error_log = {dir}/error.log");
    }
}

#[test]
fn a_bom_or_odd_letter_case_changes_nothing() {
    let dump = |setup: &ServerBuilder| super::dumped_lines(&run(setup, &["-n", "-tt"])).join("\n");
    let (clean, _) = Twins::new(|base| base.verbatim("fpm.conf", CLEAN)).observe(dump);
    let odd = [
        CLEAN.replace("env[", "ENV["),
        CLEAN.replace("php_value", "PHP_Value"),
        CLEAN.replace("include", "Include"),
        CLEAN.replace("= 5m", "= 5M"),
    ];
    for text in odd {
        let twins = Twins::new(|base| base.verbatim("fpm.conf", &text));
        twins.differ("Letter case", ["exit 0", "exit 78"], |setup| run(setup, &["-n", "-t"]));
        assert_eq!(twins.observe(dump).0, clean);
    }
    let with_bom = Twins::new(|base| base.verbatim("fpm.conf", &format!("\u{feff}{CLEAN}")));
    with_bom.load_alike(&["-n"], "error_log = {dir}/error.log");
}
