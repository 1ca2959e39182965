/* The functions with which a resident or task script asks for its work, and how such a script begins and ends. */

#include "shim.h"

#if HAS_LOOPS

#include <ext/spl/spl_exceptions.h>
#include <ext/standard/basic_functions.h>
#include <ext/standard/head.h>
#include <zend_exceptions.h>

/*
 * These are written in PHP, because opcache binds calls and function_exists() to built-in functions for good, and
 * shares the result with ordinary pools. Front controllers take them for the sign of worker mode.
 */
static const char *const frankenphp_functions[][2] = {
	{ "frankenphp_handle_request", "(callable $callback): bool { return fpm_handle_request($callback); }" },
	{ "frankenphp_finish_request", "(): bool { return fastcgi_finish_request(); }" },
	{ "frankenphp_request_headers", "(): array { return getallheaders(); }" },
};

static bool in_callback, in_request;
/* While a request runs, PHP's own list has that request's shutdown functions alone. */
static HashTable *earlier_shutdown_functions;

static void define_unless_preloaded(const char *name, const char *rest)
{
	if (!find_function(name)) {
		zend_string *code = zend_strpprintf(0, "function %s%s", name, rest);
		zend_eval_string(ZSTR_VAL(code), NULL, "fpm");
		zend_string_release(code);
	}
}

static void begin_boot(void)
{
	zend_try {
		/* With max_execution_time = 0, PHP would leave the timer of max_input_time running. */
		start_time_limit();
		restore_kept_settings();
		for (size_t index = 0; shim_role == ROLE_RESIDENT && index < COUNT(frankenphp_functions); index++) {
			define_unless_preloaded(frankenphp_functions[index][0], frankenphp_functions[index][1]);
		}
	} zend_end_try();
}

static bool may_loop(enum role role, const char *kind)
{
	if (shim_role != role) {
		zend_throw_exception_ex(spl_ce_RuntimeException, 0, "%s() needs a pool with worker.kind = %s", get_active_function_name(), kind);
	} else if (in_callback) {
		zend_throw_exception_ex(spl_ce_RuntimeException, 0, "%s() cannot be called from its own callback", get_active_function_name());
	}
	if (EG(exception)) {
		return false;
	}
	is_booting = false;
	return true;
}

static void begin_request(void)
{
	in_request = true;
	earlier_shutdown_functions = BG(user_shutdown_function_names);
	BG(user_shutdown_function_names) = NULL;
}

/* Puts the request's shutdown functions behind the earlier ones, to run when the script ends. */
static void keep_shutdown_functions(void)
{
	HashTable *own = BG(user_shutdown_function_names), *earlier = earlier_shutdown_functions;
	if (!earlier) {
		return;
	}
	BG(user_shutdown_function_names) = earlier;
	earlier_shutdown_functions = NULL;
	if (own) {
		zend_string *name;
		zval *function;
		ZEND_HASH_FOREACH_STR_KEY_VAL(own, name, function) {
			if (name) {
				zend_hash_update(earlier, name, function);
			} else {
				zend_hash_next_index_insert(earlier, function);
			}
		} ZEND_HASH_FOREACH_END();
		own->pDestructor = NULL;
		zend_hash_destroy(own);
		FREE_HASHTABLE(own);
	}
}

static void attempt(void (*step)(void))
{
	zend_try {
		step();
	} zend_end_try();
}

static void send_pending_headers(void)
{
	php_header();
}

/* Does for the request in which the script ends what PHP's shutdown would, but for nothing that others have left. */
static void end_request_for_good(void)
{
	in_request = false;
	php_call_shutdown_functions();
	attempt(php_output_end_all);
	attempt(end_session);
	attempt(send_pending_headers);
	rs_request_done(true);
	php_free_shutdown_functions();
	attempt(forget_user);
	BG(user_shutdown_function_names) = earlier_shutdown_functions;
	earlier_shutdown_functions = NULL;
}

/* exit() goes on to unwind the script's own frames, and with them what earlier requests have left there. */
static void end_request_at_exit(void)
{
	zend_object *unwinding = EG(exception);
	const zend_op *thrown_at = EG(opline_before_exception);
	zend_execute_data *caller = EG(current_execute_data);
	EG(exception) = NULL;
	EG(current_execute_data) = NULL;
	end_request_for_good();
	if (CG(unclean_shutdown)) {
		zend_bailout();
	}
	EG(current_execute_data) = caller;
	EG(opline_before_exception) = thrown_at;
	EG(exception) = unwinding;
}

static void end_last_request(void)
{
	if (in_request) {
		end_request_for_good();
	}
	/* What remains to be run is not the last user's, and must not see who that was. */
	if (!is_booting && shim_role == ROLE_RESIDENT) {
		attempt(forget_user);
	}
	in_callback = true;
}

static bool goes_on_after(void (*step)(void))
{
	step();
	return report_exception();
}

/* False if the script is ending. */
static bool serve_request(zend_fcall_info *call, zend_fcall_info_cache *cache)
{
	zval result;
	ZVAL_UNDEF(&result);
	call->retval = &result;
	begin_request();
	open_request_cycle();
	if (rs_request_started()) {
		zend_call_function(call, cache);
	} else {
		SG(sapi_headers).http_response_code = 400;
	}
	zval_ptr_dtor(&result);
	/* Output handlers, session handlers and the header callback can exit too. */
	if (!report_exception() || !goes_on_after(php_output_end_all) || !goes_on_after(end_session)
		|| !goes_on_after(send_pending_headers)) {
		end_request_at_exit();
		return false;
	}
	close_cycle();
	in_request = false;
	rs_request_done(false);
	return true;
}

ZEND_FUNCTION(fpm_handle_request)
{
	zend_fcall_info call;
	zend_fcall_info_cache cache;
	ZEND_PARSE_PARAMETERS_START(1, 1)
		Z_PARAM_FUNC(call, cache)
	ZEND_PARSE_PARAMETERS_END();
	if (!may_loop(ROLE_RESIDENT, "resident")) {
		RETURN_THROWS();
	}
	in_callback = true;
	rs_leave_if_due();
	drop_superglobals();
	/* Otherwise the destructors of this request's garbage would run in another's. */
	gc_collect_cycles();
	report_exception();
	close_cycle();
	stop_timer();
	bool has_request = !EG(exception) && rs_next_request();
	if (has_request && !serve_request(&call, &cache)) {
		return;
	}
	open_empty_cycle();
	keep_shutdown_functions();
	in_callback = false;
	RETURN_BOOL(has_request);
}

static void fail_task(zend_object *exception)
{
	zval spare;
	zval *message = zend_read_property_ex(zend_get_exception_base(exception), exception, ZSTR_KNOWN(ZEND_STR_MESSAGE), true, &spare);
	const char *text = Z_TYPE_P(message) == IS_STRING ? Z_STRVAL_P(message) : "";
	zend_string *reason = zend_strpprintf(4096, "%s: %s", ZSTR_VAL(exception->ce->name), text);
	rs_task_done(false, text_of(reason));
	zend_string_release(reason);
}

ZEND_FUNCTION(fpm_handle_task)
{
	zend_fcall_info call;
	zend_fcall_info_cache cache;
	ZEND_PARSE_PARAMETERS_START(1, 1)
		Z_PARAM_FUNC(call, cache)
	ZEND_PARSE_PARAMETERS_END();
	if (!may_loop(ROLE_TASK, "task")) {
		RETURN_THROWS();
	}
	php_output_end_all();
	stop_timer();
	size_t length;
	if (!rs_next_task(&length)) {
		RETURN_FALSE;
	}
	in_callback = true;
	start_time_limit();
	zval payload, result;
	ZVAL_UNDEF(&result);
	call.retval = &result;
	call.params = &payload;
	call.param_count = 1;
	if (take_payload(&payload, length)) {
		zend_call_function(&call, &cache);
	}
	if (!EG(exception) && Z_TYPE(result) != IS_STRING && Z_TYPE(result) != IS_NULL) {
		zend_type_error("A task must return a string, not %s", zend_zval_type_name(&result));
	}
	if (!EG(exception)) {
		rs_task_done(true, Z_TYPE(result) == IS_STRING ? text_of(Z_STR(result)) : text_of_c(""));
	} else if (!zend_is_unwind_exit(EG(exception))) {
		fail_task(EG(exception));
	}
	zval_ptr_dtor(&payload);
	zval_ptr_dtor(&result);
	in_callback = !report_exception();
	restore_kept_settings();
	RETURN_TRUE;
}

const struct loops *const shim_loops = &(const struct loops){ prepare_cycles, begin_boot, end_last_request };

#else

const struct loops *const shim_loops = NULL;

#endif
