use fpm::cli::{init, migrate};

use super::*;

const AWKWARD: &str = r#"
pid = run/x.pid
daemonize = no
[zebra]
listen = 9000
pm = dynamic
pm.max_children = 4
pm.max_children = ${CHILDREN:-5}
pm.min_spare_servers = 1
pm.max_spare_servers = PHP_INT_SIZE & 0 | 2
listen.mode = 0660
access.log = /a.log
access.format = "%R \"%m\" %{HOME}e"
access.suppress_path[] = /a
access.suppress_path[] = /b
env[NAME] = "<${CARGO_PKG_NAME}> \${not} $pool"
env[COPY] = $CARGO_PKG_NAME
env[COPY] = overridden
env[SIZE] = PHP_INT_SIZE
php_value[error_reporting] = E_ALL & ~(E_DEPRECATED | E_NOTICE)
php_flag[display_errors] = off
php_value[display_errors] = overridden
php_value[date.timezone] = UTC
php_value[quoted] = "E_ALL"
php_value[joined] = E_ALL "-$pool"
php_admin_value[extension] = a.so
php_admin_value[memory_limit] = ${memory_limit}
php_admin_value[extension] = b.so
php_admin_value[opcache.jit] = Off
php_admin_value[opcache.jit.x] = 007
[../a pool]
listen = /run/a.sock
pm = ondemand
[ZEBRA]
pm.max_requests = 3
[../a pool]
pm.max_children = 1
"#;

#[test]
fn a_migrated_configuration_loads_to_the_same_settings() {
    let scratch = Scratch::default();
    scratch.write("old/pools.conf", AWKWARD);
    let old = scratch.write("php-fpm.conf", "include = old/*.conf");
    migrate::run(&Options { prefix: Some(scratch.dir().into()), ..options(old.clone()) }, None, &scratch.path("new"))
        .unwrap();

    let [old, new] = [old, scratch.path("new/fpm.toml")].map(|path| {
        config_of(config::load(&Options { prefix: Some(scratch.dir().into()), ..options(path) }, &mut Names::default()))
    });
    assert_eq!(old, new);
    let zebra = scratch.read("new/pool.d/1-zebra.toml");
    for line in [
        "pm.max_children = \"${CHILDREN:-5}\"",
        "php_value.error_reporting = \"E_ALL & ~(E_DEPRECATED | E_NOTICE)\"",
        "php_flag.display_errors = false",
        "pm.max_requests = 3",
    ] {
        assert!(zebra.lines().any(|written| written == line), "{line} is not in:\n{zebra}");
    }
}

#[test]
fn migration_does_not_need_the_variables_or_users_of_the_file() {
    let scratch = Scratch::default();
    let old = scratch.write("f.conf", "[${POOL}]\nuser = no-such-user\npm = ${MODE}\nenv[A] = ${SECRET}");
    migrate::run(&options(old), None, scratch.dir()).unwrap();
    let expected = "[pool.\"${POOL}\"]\nuser = \"no-such-user\"\npm.mode = \"${MODE}\"\nenv.A = \"${SECRET}\"\n";
    assert_eq!(scratch.read("pool.d/__pool_.toml"), expected);
}

#[test]
fn a_file_with_mistakes_is_not_migrated() {
    let scratch = Scratch::default();
    let error =
        migrate::run(&options(scratch.write("f.conf", "[www]\nusr = a")), None, &scratch.path("new")).unwrap_err();
    assert!(error.contains("did you mean 'user'?") && !scratch.path("new").exists(), "{error}");
}

#[test]
fn nothing_is_overwritten() {
    for (present, absent) in
        [("fpm.toml", "pool.d"), ("pool.d/www.toml", "fpm.toml"), ("pool.d/other.toml", "fpm.toml")]
    {
        let scratch = Scratch::default();
        scratch.write(present, "mine");
        for outcome in
            [migrate::run(&options(scratch.write("f.conf", INI_POOL)), None, scratch.dir()), init::run(scratch.dir())]
        {
            assert!(outcome.unwrap_err().contains("exists already"));
        }
        assert!(scratch.read(present) == "mine" && !scratch.path(absent).exists());
    }
}

#[test]
fn init_writes_a_configuration_that_loads_without_remark() {
    let scratch = Scratch::default();
    init::run(scratch.dir()).unwrap();
    let loaded = config::load(
        &Options { is_root: testbed::is_root(), ..options(scratch.path("fpm.toml")) },
        &mut Names::default(),
    );
    assert_eq!(report(&loaded), "");
    assert!(pool_of(loaded).pm.max_children >= 2);
}

#[test]
fn pools_keep_the_php_version_that_their_folder_implied() {
    let scratch = Scratch::default();
    let old = scratch.write("f.conf", "[a]\npm = static\n[b]\nphp.version = 8.4\n[c]\nworker.kind = cgi");
    migrate::run(&options(old), Some(config::PhpVersion(7, 4)), scratch.dir()).unwrap();
    let version = |pool| {
        let text = scratch.read(&format!("pool.d/{pool}.toml"));
        text.lines().filter_map(|line| line.strip_prefix("php.version = ")).collect::<String>()
    };
    assert_eq!(["a", "b", "c"].map(version), ["\"7.4\"", "\"8.4\"", ""]);
}
