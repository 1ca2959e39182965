//! Everything that PHP offers a script, compared name by name.

use std::collections::BTreeSet;

use testbed::ServerBuilder;

use super::{Twins, php, since};

/// One line for each function, class, constant, extension and setting, with all that a script can learn of it.
const INVENTORY: &str = r#"
    $say = fn ($kind, $name, $facts) => print "$kind $name " . json_encode($facts, JSON_INVALID_UTF8_SUBSTITUTE | JSON_PARTIAL_OUTPUT_ON_ERROR) . "\n";
    foreach (array_merge(...array_values(get_defined_functions())) as $name) $say('function', $name, (string) new ReflectionFunction($name));
    foreach ([...get_declared_classes(), ...get_declared_interfaces(), ...get_declared_traits()] as $name) {
        $say('class', $name, md5(new ReflectionClass($name)));
    }
    foreach (get_defined_constants(true) as $owner => $constants) foreach ($constants as $name => $value) $say('constant', $name, [$owner, $value]);
    foreach ([...get_loaded_extensions(), ...get_loaded_extensions(true)] as $name) $say('extension', $name, phpversion($name));
    foreach (ini_get_all() as $name => $entry) $say('setting', $name, $entry);
    foreach (['stream_get_wrappers', 'stream_get_filters', 'stream_get_transports', 'hash_algos'] as $list) $say('list', $list, $list());"#;

const OURS: [&str; 5] = [
    "class FpmTaskException",
    "function fpm_handle_request",
    "function fpm_handle_task",
    "function fpm_task",
    "function fpm_task_wait",
];
/// The first names the running program, and the second is an address in memory.
const NEVER_ALIKE: [&str; 2] = ["constant PHP_BINARY", "constant \0apc_register_serializer-0"];

fn assert_same_inventory(configure: impl Fn(ServerBuilder) -> ServerBuilder, prelude: &str) {
    let twins = Twins::start(|base| configure(base.script("other.php", "echo ini_get('memory_limit');")));
    let (ours, theirs) = twins.observe(php(&format!("{prelude} {INVENTORY}"), &[]));
    let (ours, theirs): (BTreeSet<_>, BTreeSet<_>) = (ours.lines().collect(), theirs.lines().collect());
    assert!(theirs.len() > 2000, "{theirs:?}");
    let name = |line: &str| line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    let differing: Vec<_> =
        ours.symmetric_difference(&theirs).filter(|line| !NEVER_ALIKE.contains(&&*name(line))).collect();
    assert_eq!(
        differing.iter().map(|line| name(line)).collect::<Vec<_>>(),
        since("8.1", &OURS[..], &[]),
        "{differing:#?}"
    );
}

#[test]
fn only_our_own_names_differ() {
    assert_same_inventory(|base| base, "");
}

#[test]
fn nor_do_others_with_a_pools_own_extension_and_settings() {
    let pool = "php_admin_value[extension] = mbstring.so\nphp_admin_value[disable_functions] = exec,sleep
        php_admin_value[memory_limit] = 99M\nphp_value[precision] = 9";
    let base_flags = ["-n", "-d", "zend_extension=opcache", "-d", "extension=posix", "-d", "extension=sockets"];
    let json = since("8.0", &[][..], &["-d", "extension=json"]);
    assert_same_inventory(|base| base.flags(&base_flags).flags(json).pool(pool), "");
}

#[test]
fn compiling_ahead_leaves_the_settings_as_they_are() {
    for protection in ["opcache.file_update_protection=0", "opcache.file_update_protection=60"] {
        let prelude = "opcache_compile_file('{root}/other.php'); ini_set('precision', 5);";
        assert_same_inventory(|base| base.flags(&["-d", protection]), prelude);
    }
}

#[test]
fn a_pools_extension_starts_anew_for_each_request() {
    for more in ["", "php_admin_value[opcache.error_log] = {dir}/tmp/opcache.log"] {
        let twins = Twins::start(|base| {
            base.flags(&["-n", "-d", "zend_extension=opcache"])
                .pool("php_admin_value[extension] = mbstring.so")
                .pool(more)
        });
        twins.agree("<1>", php("echo mb_internal_encoding('ISO-8859-1');", &[]));
        let look = php("echo mb_internal_encoding(), ' ', mb_detect_encoding('a');", &[]);
        if testbed::php_is_at_least("8.2") {
            twins.agree("<UTF-8 ASCII>", look);
        } else {
            twins.differ("An extension that a pool loads", ["<UTF-8 ASCII>", "<ISO-8859-1 >"], look);
        }
    }
}

#[test]
fn the_input_filter_sees_params_and_not_the_environment() {
    let twins = Twins::start(|base| base.pool("env[OWN] = \"<a>\"\nphp_admin_value[filter.default] = special_chars"));
    twins.agree("<<a> &#60;b&#62;>", php("echo getenv('OWN'), ' ', getenv('PARAM');", &["PARAM=<b>"]));
}
