/*
 * What a resident script needs renewed for each request, inside its one long PHP request.
 *
 * The script is always in a cycle: a request's, or an empty one for its boot and the code between requests. So
 * output, headers and sessions work everywhere, and PHP's own shutdown finds what it expects whenever it comes.
 */

#include "shim.h"

#if HAS_LOOPS

#include <ext/standard/basic_functions.h>
#include <ext/standard/php_filestat.h>
#include <zend_exceptions.h>
#include <zend_smart_str.h>

static zend_module_entry *filter_module, *zlib_module;
/* PHP changes the second itself, for a reply that has a Content-Length. */
static zend_ini_entry *time_limit, *compression;
static char signature[128];

void prepare_cycles(void)
{
	filter_module = find_module("filter");
	zlib_module = find_module("zlib");
	time_limit = zend_hash_str_find_ptr(EG(ini_directives), ZEND_STRL("max_execution_time"));
	compression = zend_hash_str_find_ptr(EG(ini_directives), ZEND_STRL("zlib.output_compression"));
	snprintf(signature, sizeof signature, "X-Powered-By: PHP/%s", running_release());
	prepare_sessions();
}

/* It starts its output handler only once, unless it is made inactive. */
static void end_url_rewriter(url_adapt_state_ex_t *state)
{
	if (state->active) {
		smart_str *texts[] = { &state->result, &state->buf, &state->tag, &state->arg, &state->val, &state->attr_val,
			&state->url_app, &state->form_app };
		for (size_t index = 0; index < COUNT(texts); index++) {
			smart_str_free(texts[index]);
		}
		state->active = false;
	}
}

static ssize_t read_nothing(php_stream *stream, char *buffer, size_t length)
{
	stream->eof = true;
	return 0;
}

/*
 * A php://input stream points at the body without owning it, so those that the script kept are emptied first.
 * They cannot be closed, because objects such as SplFileObject point at them in turn.
 */
static void close_body(void)
{
	static php_stream_ops spent;
	php_stream *body = SG(request_info).request_body;
	if (!body) {
		return;
	}
	zend_resource *resource;
	ZEND_HASH_FOREACH_PTR(&EG(regular_list), resource) {
		php_stream *stream = resource->ptr;
		if (resource->type == php_file_le_stream() && stream->ops != &spent && !strcmp(stream->ops->label, "Input")) {
			spent = *stream->ops;
			spent.read = read_nothing;
			spent.seek = NULL;
			stream->ops = &spent;
			stream->readpos = stream->writepos = 0;
		}
	} ZEND_HASH_FOREACH_END();
	php_stream_close(body);
	SG(request_info).request_body = NULL;
}

void close_cycle(void)
{
	php_output_end_all();
	report_exception();
	end_session();
	report_exception();
	php_output_deactivate();
	/* Where no headers went out, header_register_callback() still has its function. */
	zval_ptr_dtor(&SG(callback_func));
	ZVAL_UNDEF(&SG(callback_func));
	report_exception();
	end_url_rewriter(&BG(url_adapt_session_ex));
	end_url_rewriter(&BG(url_adapt_output_ex));
	close_body();
	/* What is left of the body is discarded after the reply. */
	SG(post_read) = 1;
	sapi_deactivate();
	/* These are freed now, and only a real request would set them anew. */
	SG(request_info).current_user = SG(request_info).content_type_dup = SG(request_info).cookie_data = NULL;
	stop_module(filter_module);
	stop_module(zlib_module);
	restore_kept_settings();
}

static void start_default_buffer(void)
{
	if (PG(output_handler) && *PG(output_handler)) {
		zval handler;
		ZVAL_STRING(&handler, PG(output_handler));
		php_output_start_user(&handler, 0, PHP_OUTPUT_HANDLER_STDFLAGS);
		zval_ptr_dtor(&handler);
	} else if (PG(output_buffering)) {
		php_output_start_user(NULL, PG(output_buffering) > 1 ? PG(output_buffering) : 0, PHP_OUTPUT_HANDLER_STDFLAGS);
	} else if (PG(implicit_flush)) {
		php_output_set_implicit_flush(1);
	}
}

static bool is_renewed(const zend_auto_global *global)
{
	return global->auto_global_callback && !zend_string_equals_literal(global->name, "_ENV")
		&& !zend_string_equals_literal(global->name, "GLOBALS");
}

/* The script may have put objects there, whose destructors must not run in the next request. */
void drop_superglobals(void)
{
	zend_auto_global *global;
	zval empty;
	ZVAL_EMPTY_ARRAY(&empty);
	ZEND_HASH_FOREACH_PTR(CG(auto_globals), global) {
		if (is_renewed(global) && !global->armed) {
			zend_hash_update(&EG(symbol_table), global->name, &empty);
		}
	} ZEND_HASH_FOREACH_END();
	zend_hash_str_del(&EG(symbol_table), ZEND_STRL("_SESSION"));
}

void forget_user(void)
{
	end_session();
	drop_superglobals();
	close_body();
	stop_module(filter_module);
}

/* Code that is compiled already will not ask for a lazy superglobal again, so each one in use is built now. */
static void rebuild_superglobals(void)
{
	for (int track = 0; track < 6; track++) {
		if (track != TRACK_VARS_ENV) {
			zval_ptr_dtor(&PG(http_globals)[track]);
			ZVAL_UNDEF(&PG(http_globals)[track]);
		}
	}
	zend_auto_global *global;
	ZEND_HASH_FOREACH_PTR(CG(auto_globals), global) {
		if (is_renewed(global) && !global->armed) {
			global->armed = global->auto_global_callback(global->name);
		}
	} ZEND_HASH_FOREACH_END();
	zend_hash_str_del(&EG(symbol_table), ZEND_STRL("_SESSION"));
}

static void forget_last_request(void)
{
	php_clear_stat_cache(false, NULL, 0);
	if (PG(last_error_message)) {
		zend_string_release(PG(last_error_message));
		PG(last_error_message) = NULL;
	}
	reset_peak_memory();
}

void start_time_limit(void)
{
	keep_setting(time_limit);
	stop_timer();
	zend_set_timeout(time_limit->value ? ZEND_ATOL(ZSTR_VAL(time_limit->value)) : 0, script_has_used_signals());
}

static void activate_output(void)
{
	php_output_activate();
	PG(connection_status) = PHP_CONNECTION_NORMAL;
	PG(header_is_being_sent) = 0;
}

/* Leaves the superglobals of the last request readable. */
void open_empty_cycle(void)
{
	activate_output();
	describe_request(&(struct request){ 0 });
	sapi_activate();
	SG(request_info).no_headers = 1;
	begin_session(false);
}

static void read_request(void)
{
	struct request request;
	rs_prepare_request(&request);
	describe_request(&request);
	if (compression) {
		keep_setting(compression);
	}
	if (PG(max_input_time) == -1) {
		start_time_limit();
	} else {
		stop_timer();
		zend_set_timeout(PG(max_input_time), false);
	}
	sapi_activate();
	if (PG(expose_php) && !SG(headers_sent)) {
		sapi_add_header(signature, strlen(signature), 1);
	}
	start_default_buffer();
	rebuild_superglobals();
	start_module(filter_module);
	start_module(zlib_module);
}

void open_request_cycle(void)
{
	activate_output();
	forget_last_request();

	/* As in an ordinary request, warnings about the input come before any script, and meet no error handler. */
	zend_execute_data *caller = EG(current_execute_data);
	int handled_errors = EG(user_error_handler_error_reporting);
	EG(current_execute_data) = NULL;
	EG(user_error_handler_error_reporting) = 0;
	PG(during_request_startup) = 1;
	read_request();
	PG(during_request_startup) = 0;
	EG(user_error_handler_error_reporting) = handled_errors;
	EG(current_execute_data) = caller;

	start_time_limit();
	begin_session(true);
}

/* Reports an uncaught exception as PHP does, but lets the script go on. False if exit() or a fiber's end unwinds it. */
bool report_exception(void)
{
	if (!EG(exception)) {
		return true;
	}
	if (zend_is_unwind_exit(EG(exception)) || zend_is_graceful_exit(EG(exception))) {
		return false;
	}
	if (!SG(headers_sent)) {
		sapi_header_op(SAPI_HEADER_SET_STATUS, (void *) 500);
	}
	zend_exception_error(EG(exception), E_ERROR);
	EG(exit_status) = 0;
	return true;
}

#endif
