/* Starting and stopping PHP, and what it prints about itself. */

#include "shim.h"

#include <ext/standard/info.h>
#include <zend_extensions.h>

struct start {
	char *ini_path, *ini_entries, *executable;
	bool no_ini, extended_info, prints;
};

extern char *php_ini_opened_path, *php_ini_scanned_files, *php_ini_scanned_path;

struct options shim_options;
struct behaviours shim_behaviours;
enum role shim_role;
bool is_starting = true, is_booting;

#define FLAG(name, initial, access, field) \
	FLAG_SETTING(name, initial, access, OnUpdateBool, field, struct options, shim_options)
#define STRING(name, field) \
	STD_PHP_INI_ENTRY(name, NULL, PHP_INI_SYSTEM, OnUpdateString, field, struct options, shim_options)

PHP_INI_BEGIN()
	FLAG("cgi.rfc2616_headers", "0", PHP_INI_ALL, rfc2616_headers)
	FLAG("cgi.nph", "0", PHP_INI_ALL, nph)
	FLAG("cgi.fix_pathinfo", "1", PHP_INI_SYSTEM, fix_pathinfo)
	FLAG("cgi.discard_path", "0", PHP_INI_SYSTEM, discard_path)
	FLAG("fastcgi.logging", "1", PHP_INI_SYSTEM, logging)
	STRING("fastcgi.error_header", error_header)
	STRING("fpm.config", config)
#if HAS_REDIRECT_SETTINGS
	FLAG("cgi.force_redirect", "1", PHP_INI_SYSTEM, force_redirect)
	STRING("cgi.redirect_status_env", redirect_status_env)
#endif
#if HAS_SCRIPT_PATH_SETTING
	FLAG("fastcgi.script_path_encoded", "1", PHP_INI_SYSTEM, script_path_encoded)
#endif
PHP_INI_END()

/* Those of PHP's own source carry its version, but for dom. */
static bool is_bundled(const zend_module_entry *entry)
{
	return (entry->version && strstr(entry->version, running_release())) || !strcmp(entry->name, "dom");
}

static bool awaits_another(const zend_module_entry *entry)
{
	for (const zend_module_dep *need = entry->deps; need && need->name; need++) {
		zend_module_entry *other = find_module(need->name);
		if (other ? !other->module_started : need->type == MODULE_DEP_REQUIRED) {
			return true;
		}
	}
	return false;
}

/* They make no shared memory and start no thread, so all tenants can have what their start has made. */
static void start_bundled_extensions(void)
{
	zend_module_entry *entry, *current = EG(current_module);
	ZEND_HASH_FOREACH_PTR(&module_registry, entry) {
		if (is_bundled(entry) && !awaits_another(entry)) {
			zend_startup_module_ex(entry);
		}
	} ZEND_HASH_FOREACH_END();
	EG(current_module) = current;
}

/* By now php.ini is read and its extensions are loaded. A template stays in here, before any but PHP's own starts. */
static void reach_fork_point(void)
{
	static bool is_reached;
	if (is_reached) {
		return;
	}
	is_reached = true;
	start_bundled_extensions();
	/* It may point into the environment, which a manager erases. */
	php_ini_scanned_path = php_ini_scanned_path ? strdup(php_ini_scanned_path) : NULL;
	fflush(NULL);
	rs_extensions_loaded(text_of_c(php_ini_opened_path), text_of_c(php_ini_scanned_files));
}

static zend_result (*start_builtin_apcu)(INIT_FUNC_ARGS);

/* What is compiled into PHP starts before our module, and all tenants would share the cache that APCu makes then. */
static PHP_MINIT_FUNCTION(builtin_apcu)
{
	reach_fork_point();
	return start_builtin_apcu(INIT_FUNC_ARGS_PASSTHRU);
}

static PHP_MINIT_FUNCTION(fpm)
{
	shim_options.script_path_encoded = true;
	REGISTER_INI_ENTRIES();
#if HAS_LOOPS
	register_task_exception();
#endif
	reach_fork_point();
	return SUCCESS;
}

static PHP_MSHUTDOWN_FUNCTION(fpm)
{
	UNREGISTER_INI_ENTRIES();
	return SUCCESS;
}

static PHP_MINFO_FUNCTION(fpm)
{
	php_info_print_table_start();
	php_info_print_table_row(2, "php-fpm", "active");
	php_info_print_table_end();
	DISPLAY_INI_ENTRIES();
}

/* PHP would now wait for the rest of the body, which nginx stops sending once it has the reply's headers. */
static ZEND_MODULE_POST_ZEND_DEACTIVATE_D(fpm)
{
	SG(post_read) = 1;
	return SUCCESS;
}

static zend_module_entry module = {
	STANDARD_MODULE_HEADER, "cgi-fcgi", shim_functions, PHP_MINIT(fpm), PHP_MSHUTDOWN(fpm), NULL, NULL,
	PHP_MINFO(fpm), NO_VERSION_YET, NO_MODULE_GLOBALS, ZEND_MODULE_POST_ZEND_DEACTIVATE_N(fpm), STANDARD_MODULE_PROPERTIES_EX
};

static sapi_module_struct sapi = { .name = "fpm-fcgi", .pretty_name = "FPM/FastCGI", .sapi_error = php_error };

/* Opcache calls the hook that it finds in place before it makes its cache and preloads. */
static zend_result before_preload(void)
{
	install_environment_hooks();
	rs_extensions_started();
	hook_signal_functions();
	hook_below_opcache();
	return SUCCESS;
}

uint32_t shim_version_id(void)
{
	return Z_LVAL_P(zend_get_constant_str(ZEND_STRL("PHP_VERSION_ID")));
}

static int (*register_builtin_extensions)(void);

/* By now PHP has its constants, and has loaded no extension. */
static int before_extensions(void)
{
	module.version = running_release();
	shim_behaviours = behaviours_of(shim_version_id());
	bind_opcache_to_us();
	int result = register_builtin_extensions();
	zend_module_entry *apcu = find_module("apcu");
	if (apcu) {
		start_builtin_apcu = apcu->module_startup_func;
		apcu->module_startup_func = PHP_MINIT(builtin_apcu);
	}
	return result;
}

bool shim_startup(const struct start *start)
{
	if (&zend_signal_startup) {
		zend_signal_startup();
	}
	install_request_callbacks(&sapi);
	sapi_startup(&sapi);
	sapi.php_ini_path_override = start->ini_path;
	sapi.php_ini_ignore = start->no_ini;
	sapi.php_ini_ignore_cwd = 1;
	sapi.ini_entries = start->ini_entries;
	sapi.executable_location = start->executable;
	sapi.phpinfo_as_text = start->prints;
	/* PHP prints the errors of its start there, and a process that fails flushes nothing. */
	setvbuf(stdout, NULL, _IONBF, 0);
	zend_post_startup_cb = before_preload;
	register_builtin_extensions = php_register_internal_extensions_func;
	php_register_internal_extensions_func = before_extensions;
	if (!start_php(&sapi, &module)) {
		return false;
	}
	is_starting = false;
	if (start->extended_info) {
		CG(compiler_options) |= ZEND_COMPILE_EXTENDED_INFO;
	}
	hook_above_opcache();
	/* A pool's max_execution_time starts the timer as it is set, and a preload may leave it running. */
	stop_timer();
	return true;
}

/* After the fork, and after the worker has installed its signal handlers. */
void shim_become_worker(enum role role)
{
	shim_role = role;
	is_booting = role != ROLE_CLASSIC;
	tell_php_of_fork();
	take_signals_as_worker();
}

void shim_shutdown(void)
{
	zend_try {
		php_module_shutdown();
		sapi_shutdown();
	} zend_end_try();
}

struct text shim_zend_version_text(void)
{
	return text_of_c(get_zend_version());
}

void shim_list_modules(void *visitor)
{
	zend_module_entry *entry;
	ZEND_HASH_FOREACH_PTR(&module_registry, entry) {
		rs_visit(visitor, text_of_c(entry->name), text_of_c("PHP"), true);
	} ZEND_HASH_FOREACH_END();
	for (zend_llist_element *element = zend_extensions.head; element; element = element->next) {
		rs_visit(visitor, text_of_c(((zend_extension *) element->data)->name), text_of_c("Zend"), true);
	}
}

bool shim_print_info(void)
{
	if (php_request_startup() != SUCCESS) {
		return false;
	}
	SG(headers_sent) = SG(request_info).no_headers = 1;
	zend_try {
		php_print_info(PHP_INFO_ALL);
	} zend_end_try();
	php_request_shutdown(NULL);
	return true;
}
