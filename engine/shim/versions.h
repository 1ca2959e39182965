/*
 * PHP's headers, and all that differs between its versions. No other file tests a version number.
 *
 * One shim serves every build of a minor version. So the headers may decide only what holds for all of those. What a
 * patch release or a configure flag changes is settled when PHP runs.
 */
#ifndef FPM_VERSIONS_H
#define FPM_VERSIONS_H

/* Declares Zend's signal handling even if the headers are of a build without it. */
#define ZEND_SIGNALS 1

#include <php.h>
#include <SAPI.h>
#include <php_ini.h>
#include <php_main.h>
#include <php_variables.h>
#include <stdbool.h>

/* Symbols that some builds lack. Their address is then NULL. */

/* With --disable-zend-signals. */
#pragma weak zend_signal_startup
#pragma weak zend_signal_globals
/* Before 8.2.17 and 8.3.4. */
extern void (*php_load_environment_variables)(zval *array) __attribute__((weak));

/* What a minor version and its php-fpm have. */

/* Resident and task scripts, which rest on how 8.1 unwinds the stack for exit() and for fibers. */
#define HAS_LOOPS (PHP_VERSION_ID >= 80100)
#define HAS_SESSION_HANDLER_CLASS (PHP_VERSION_ID >= 80200)
#define HAS_REDIRECT_SETTINGS (PHP_VERSION_ID < 80500)
#define HAS_SCRIPT_PATH_SETTING (PHP_VERSION_ID >= 80500)
#define FLUSH_SENDS_HEADERS (PHP_VERSION_ID >= 80400)

/* What php-fpm has changed in patch releases. */

struct behaviours {
	/* Apache's proxy encodes the path info in SCRIPT_FILENAME, but not in SCRIPT_NAME. */
	bool matches_decoded_path_info;
	bool decodes_path_info;
	/* With "; ", on FCGI_STDERR. */
	bool separates_messages;
};

/* For a change that came out in two lines at once, and is in every later one from its start. */
static inline bool has_change(zend_long release, zend_long first_of_older_line, zend_long first_of_newer_line)
{
	return release >= (release / 100 == first_of_older_line / 100 ? first_of_older_line : first_of_newer_line);
}

static inline struct behaviours behaviours_of(zend_long release)
{
	return (struct behaviours){
		.matches_decoded_path_info = has_change(release, 80118, 80205),
		.decodes_path_info = has_change(release, 80318, 80405),
		.separates_messages = has_change(release, 80115, 80202),
	};
}

/* One name for what the versions spell differently. */

#if PHP_VERSION_ID >= 80000
/* The text that PHP passes to a SAPI's callbacks. */
typedef const char callback_char;

#define FLAG_SETTING STD_PHP_INI_BOOLEAN
#define RETURNS(name, types) ZEND_BEGIN_ARG_WITH_RETURN_TYPE_MASK_EX(name, 0, 0, types) ZEND_END_ARG_INFO()

static inline void disable_functions(const char *names)
{
	zend_disable_functions(names);
}

/* Disabled functions are gone from the table. */
static inline bool is_disabled(const zend_function *function)
{
	return false;
}

static inline const char *last_error_message(void)
{
	return PG(last_error_message) ? ZSTR_VAL(PG(last_error_message)) : NULL;
}
#else
typedef char callback_char;
typedef int zend_result;

/* phpinfo() shows these as numbers, and reflection knows no return types. */
#define FLAG_SETTING STD_PHP_INI_ENTRY
#define RETURNS(name, types) ZEND_BEGIN_ARG_INFO(name, 0) ZEND_END_ARG_INFO()

static inline void disable_functions(const char *names)
{
	while (*(names += strspn(names, ", "))) {
		size_t length = strcspn(names, ", ");
		zend_disable_function((char *) names, length);
		names += length;
	}
}

/* They stay in the table, and function_exists() knows them by their handler. */
static inline bool is_disabled(const zend_function *function)
{
	return function->internal_function.handler == ZEND_FN(display_disabled_function);
}

static inline const char *last_error_message(void)
{
	return PG(last_error_message);
}
#endif

static inline const char *name_of_script(const zend_file_handle *script)
{
#if PHP_VERSION_ID >= 80100
	return ZSTR_VAL(script->filename);
#else
	return script->filename;
#endif
}

/* After it has run. Before 8.1, PHP has closed it by then. */
static inline void close_script(zend_file_handle *script)
{
#if PHP_VERSION_ID >= 80100
	if (!script->in_list) {
		zend_destroy_file_handle(script);
	}
#endif
}

static inline bool start_php(sapi_module_struct *sapi, zend_module_entry *module)
{
#if PHP_VERSION_ID >= 80200
	return php_module_startup(sapi, module) == SUCCESS;
#else
	return php_module_startup(sapi, module, 1) == SUCCESS;
#endif
}

/* Before 8.2, the peak lasts as long as the PHP request. */
static inline void reset_peak_memory(void)
{
#if PHP_VERSION_ID >= 80200
	zend_memory_reset_peak_usage();
#endif
}

/* From 8.5, .user.ini is applied before PHP reads the body. */
static inline void install_directory_settings(sapi_module_struct *sapi, int (*apply)(void))
{
#if PHP_VERSION_ID >= 80500
	sapi->pre_request_init = apply;
#else
	sapi->activate = apply;
#endif
}

static inline void tell_php_of_fork(void)
{
#if PHP_VERSION_ID >= 80500
	php_child_init();
#endif
}

/* 8.5 has neither the function nor the setting. */
static inline void disable_class(const char *name, size_t length)
{
#if PHP_VERSION_ID < 80500
	zend_disable_class((char *) name, length);
#endif
}

#endif
