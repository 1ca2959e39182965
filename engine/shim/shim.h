/*
 * The border between Rust and PHP; src/ffi.rs mirrors it.
 *
 * A bailout is a longjmp and must never cross a Rust frame. So every shim_* function catches it, and an rs_*
 * function returns before its caller does anything that can bail out.
 */
#ifndef FPM_SHIM_H
#define FPM_SHIM_H

#include "versions.h"

#include <signal.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

struct text {
	const char *bytes; /* NULL for none */
	size_t length;
};

struct room {
	void *bytes;
	size_t length;
};

struct request {
	const char *method, *query, *content_type, *script, *uri, *authorization, *cookies;
	int64_t content_length;
	int status;
};

struct options {
	bool rfc2616_headers, nph, fix_pathinfo, discard_path, logging, script_path_encoded, force_redirect;
	char *error_header, *redirect_status_env, *config;
};

struct field {
	struct text name, text;
	int64_t integer;
	double real;
	enum { FIELD_INTEGER, FIELD_REAL, FIELD_TEXT, FIELD_PROCESSES, FIELD_PROCESS } kind;
};

/* The steps around a resident or task script. */
struct loops {
	void (*prepare_boot)(void), (*begin_boot)(void), (*end_last_request)(void);
};

enum written { WRITTEN, PEER_GONE };
enum role { ROLE_CLASSIC, ROLE_RESIDENT, ROLE_TASK };

extern struct options shim_options;
extern struct behaviours shim_behaviours;
/* NULL in a PHP that cannot run such scripts. */
extern const struct loops *const shim_loops;
extern enum role shim_role;
/* PHP's modules are starting; a resident or task script has not yet asked for work. */
extern bool is_starting, is_booting;
extern const zend_function_entry shim_functions[];

static inline struct text text_of(const zend_string *string)
{
	return (struct text){ string ? ZSTR_VAL(string) : NULL, string ? ZSTR_LEN(string) : 0 };
}

static inline struct text text_of_c(const char *string)
{
	return (struct text){ string, string ? strlen(string) : 0 };
}

static inline zend_function *find_function(const char *name)
{
	return zend_hash_str_find_ptr(CG(function_table), name, strlen(name));
}

static inline zend_module_entry *find_module(const char *name)
{
	return zend_hash_str_find_ptr(&module_registry, name, strlen(name));
}

/* These two are an extension's steps at the start and at the end of a request. */
static inline void start_module(zend_module_entry *module)
{
	if (module && module->request_startup_func) {
		module->request_startup_func(module->type, module->module_number);
	}
}

static inline void stop_module(zend_module_entry *module)
{
	if (module && module->request_shutdown_func) {
		module->request_shutdown_func(module->type, module->module_number);
	}
}

/* Such as "8.2.37". The macro PHP_VERSION is that of the headers. */
static inline const char *running_release(void)
{
	return Z_STRVAL_P(zend_get_constant_str(ZEND_STRL("PHP_VERSION")));
}

/* Within the shim. */
void install_request_callbacks(sapi_module_struct *sapi);
void install_environment_hooks(void);
void register_variables(zval *array);
void register_task_exception(void);
void describe_request(const struct request *request);
int apply_directory_settings(void);
void keep_setting(zend_ini_entry *entry);
void restore_kept_settings(void);
void wrap_function(const char *name, zif_handler wrapper);
zif_handler wrapped_handler(const char *name);
ZEND_NAMED_FUNCTION(call_wrapped);
void bind_opcache_to_us(void);
void hook_below_opcache(void);
void hook_above_opcache(void);
void drop_disguise(void);
void note_compiled(const zend_file_handle *file, const zend_op_array *code);
void hook_signal_functions(void);
void take_signals_as_worker(void);
void expect_timeout_handler(bool is_expected);
bool script_has_used_signals(void);
void reset_signals_if_used(void);
void stop_timer(void);
void start_time_limit(void);
bool report_exception(void);
ZEND_FUNCTION(fpm_handle_request);
ZEND_FUNCTION(fpm_handle_task);
ZEND_FUNCTION(fpm_task);
ZEND_FUNCTION(fpm_task_wait);
bool take_payload(zval *target, size_t length);
void drop_superglobals(void);
void forget_user(void);
void close_cycle(void);
void open_empty_cycle(void);
void open_request_cycle(void);
void prepare_cycles(void);
void prepare_sessions(void);
void begin_session(bool for_request);
void end_session(void);

/* In Rust. */
void rs_extensions_loaded(struct text php_ini, struct text scanned);
void rs_extensions_started(void);
void rs_log(struct text message);
void rs_visit(void *visitor, struct text name, struct text value, bool is_plain);
enum written rs_write(struct text bytes);
enum written rs_flush(void);
void rs_header(struct text line);
enum written rs_headers_end(int status, struct text status_line, struct text reason);
size_t rs_read_body(struct room room, bool *cut_short);
int64_t rs_measure_further(void);
const char *rs_param(struct text name);
size_t rs_param_count(void);
bool rs_param_at(size_t index, struct text *name, struct text *value);
struct text rs_php_self(void);
const char *rs_host(void);
HashTable *rs_user_settings(struct text directory, struct text filename, int64_t ttl);
bool rs_finish_request(void);
bool rs_status_begin(void);
bool rs_status_next(struct field *field);
bool rs_next_request(void);
void rs_prepare_request(struct request *request);
bool rs_request_started(void);
void rs_request_done(bool is_last);
void rs_leave_if_due(void);
bool rs_next_task(size_t *length);
bool rs_take_payload(struct room room);
void rs_task_done(bool succeeded, struct text result);
int rs_submit_task(struct text pool, struct text payload, int64_t *id);
int rs_await_task(int64_t id, double seconds, size_t *length);
const char *rs_task_error(void);
bool rs_peek(const void *address, struct room room);
void rs_shield_from_signals(bool script_has_handlers, sigset_t *mask);
void rs_reset_signals(void);
void rs_report_opcache(void);
void rs_note_compiled(struct text file, uint64_t settings);

#endif
