//! `[*]`, the defaults of every pool.

use fpm::config::{Kind, PhpValue, PhpVersion, Pool};

use crate::{assert_refused, config_of, load_text, report};

const INI: &str = "[a]\n[*]\nlisten = /run/$pool.sock\npm = static\npm.max_children = 3\nphp.version = 8.4\n\
    env[SITE] = $pool\nenv[MODE] = live\nphp_admin_value[open_basedir] = /srv/$pool\n\
    php_admin_value[disable_functions] = exec\n\
    [b]\npm.max_children = 9\nenv[MODE] = test\nphp_admin_value[disable_functions] = system\nphp.binary = /bin/php\n\
    [c]\nworker.kind = cgi";
const TOML: &str = "[pool.a]\n[pool.'*']\nlisten = '/run/$pool.sock'\npm.mode = 'static'\npm.max_children = 3\n\
    php.version = '8.4'\nenv = { SITE = '$pool', MODE = 'live' }\n\
    php_admin_value = { open_basedir = '/srv/$pool', disable_functions = 'exec' }\n\
    [pool.b]\npm.max_children = 9\nenv.MODE = 'test'\nphp_admin_value.disable_functions = 'system'\nphp.binary = '/bin/php'\n\
    [pool.c]\nworker.kind = 'cgi'";

fn variable<'a>(pool: &'a Pool, name: &str) -> &'a str {
    &pool.env.iter().find(|(known, _)| known == name).unwrap().1
}

fn settings(pool: &Pool) -> Vec<String> {
    let show = |setting: &fpm::config::PhpSetting| match &setting.value {
        PhpValue::Text(text) | PhpValue::Expression(text) => format!("{}={text}", setting.name),
    };
    pool.php.settings.iter().map(show).collect()
}

#[test]
fn they_fill_in_what_a_pool_does_not_set_wherever_they_stand() {
    let config = config_of(load_text("f.conf", INI));
    let [a, b, c] = &config.pools[..] else { panic!("{:?}", config.pools) };
    assert_eq!(a.listen.as_ref().unwrap().address.to_string(), "/run/a.sock");
    assert_eq!([a, b, c].map(|pool| pool.pm.max_children), [3, 9, 3]);
    assert_eq!([a, b].map(|pool| (variable(pool, "SITE"), variable(pool, "MODE"))), [("a", "live"), ("b", "test")]);
    assert_eq!(settings(b), ["open_basedir=/srv/b", "disable_functions=exec", "disable_functions=system"]);
    assert!(a.php.binary.version == PhpVersion(8, 4) && b.php.binary.version != PhpVersion(8, 4));
    assert_eq!((&c.kind, settings(c).len()), (&Kind::Cgi, 0));
    assert_eq!(config_of(load_text("f.toml", TOML)), config);
}

#[test]
fn a_mistake_in_them_is_reported_once_and_they_are_no_pool() {
    let loaded = load_text("f.conf", &format!("{INI}\n[*]\npm.max_requests = many"));
    assert_eq!(report(&loaded).matches("unable to parse value").count(), 1);
    assert_refused(loaded, "pm.max_requests");
    assert_refused(load_text("f.conf", "[*]\nlisten = /a\npm = static\npm.max_children = 1"), "No pool defined");
}

#[test]
fn they_count_towards_the_size_of_the_configuration_in_each_pool() {
    let pools: String = (0..1000).map(|number| format!("[p{number}]\n")).collect();
    let text = format!("[*]\nenv[A] = {}\n{pools}", "a".repeat(100_000));
    assert_refused(load_text("f.conf", &text), "larger than 64 MiB");
}

#[test]
fn a_migration_keeps_them_as_defaults() {
    let scratch = testbed::Scratch::default();
    let old = crate::options(scratch.write("f.conf", INI));
    fpm::cli::migrate::run(&old, Some(PhpVersion(8, 1)), &scratch.path("new")).unwrap();
    assert_eq!(config_of(crate::load(scratch.path("new/fpm.toml"))), config_of(crate::load(old.path)));
}
