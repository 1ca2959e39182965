/* The functions that scripts can call. stubs/fpm.php describes them. */

#include "shim.h"

#include <ext/spl/spl_exceptions.h>
#include <ext/standard/head.h>
#include <zend_exceptions.h>

static zend_class_entry *task_exception;

void register_task_exception(void)
{
	static const char *const codes[] = { "REFUSED", "QUEUE_FULL", "TIMEOUT", "FAILED", "CRASHED" };
	zend_class_entry entry;
	INIT_CLASS_ENTRY(entry, "FpmTaskException", NULL);
	task_exception = zend_register_internal_class_ex(&entry, spl_ce_RuntimeException);
	for (size_t index = 0; index < COUNT(codes); index++) {
		zend_declare_class_constant_long(task_exception, codes[index], strlen(codes[index]), (zend_long) index + 1);
	}
}

static ZEND_FUNCTION(fastcgi_finish_request)
{
	ZEND_PARSE_PARAMETERS_NONE();
	if (!SG(server_context)) {
		RETURN_FALSE;
	}
	php_output_end_all();
	php_header();
	RETURN_BOOL(rs_finish_request());
}

static ZEND_FUNCTION(getallheaders)
{
	ZEND_PARSE_PARAMETERS_NONE();
	array_init(return_value);
	struct text name, value;
	for (size_t index = rs_param_count(); index--;) {
		if (rs_param_at(index, &name, &value)) {
			sapi_add_request_header(name.bytes, name.length, (char *) value.bytes, value.length, return_value);
		}
	}
}

static ZEND_FUNCTION(fpm_get_status)
{
	ZEND_PARSE_PARAMETERS_NONE();
	if (!rs_status_begin()) {
		RETURN_FALSE;
	}
	array_init(return_value);
	zval *target = return_value, *processes = NULL, value;
	struct field field;
	while (rs_status_next(&field)) {
		switch (field.kind) {
		case FIELD_INTEGER:
			add_assoc_long_ex(target, field.name.bytes, field.name.length, field.integer);
			break;
		case FIELD_REAL:
			add_assoc_double_ex(target, field.name.bytes, field.name.length, field.real);
			break;
		case FIELD_TEXT:
			add_assoc_stringl_ex(target, field.name.bytes, field.name.length, field.text.bytes, field.text.length);
			break;
		case FIELD_PROCESSES:
			array_init(&value);
			processes = zend_hash_str_update(Z_ARR_P(return_value), field.name.bytes, field.name.length, &value);
			break;
		case FIELD_PROCESS:
			array_init(&value);
			target = zend_hash_next_index_insert(Z_ARR_P(processes), &value);
			break;
		}
	}
}

/* Takes the payload or result that Rust has ready. */
bool take_payload(zval *target, size_t length)
{
	ZVAL_STR(target, zend_string_alloc(length, false));
	Z_STRVAL_P(target)[length] = '\0';
	if (rs_take_payload((struct room){ Z_STRVAL_P(target), length })) {
		return true;
	}
	zval_ptr_dtor(target);
	ZVAL_NULL(target);
	zend_throw_exception(task_exception, "cannot read shared memory", 0);
	return false;
}

static ZEND_FUNCTION(fpm_task)
{
	zend_string *pool, *payload;
	ZEND_PARSE_PARAMETERS_START(2, 2)
		Z_PARAM_STR(pool)
		Z_PARAM_STR(payload)
	ZEND_PARSE_PARAMETERS_END();
	int64_t id;
	int error = rs_submit_task(text_of(pool), text_of(payload), &id);
	if (error) {
		zend_throw_exception(task_exception, rs_task_error(), error);
		RETURN_THROWS();
	}
	RETURN_LONG(id);
}

static ZEND_FUNCTION(fpm_task_wait)
{
	zend_long id;
	double seconds;
	ZEND_PARSE_PARAMETERS_START(2, 2)
		Z_PARAM_LONG(id)
		Z_PARAM_DOUBLE(seconds)
	ZEND_PARSE_PARAMETERS_END();
	if (!(seconds >= 0)) {
		zend_argument_value_error(2, "must be greater than or equal to 0");
		RETURN_THROWS();
	}
	size_t length;
	int error = rs_await_task(id, seconds, &length);
	if (error) {
		zend_throw_exception(task_exception, rs_task_error(), error);
		RETURN_THROWS();
	}
	take_payload(return_value, length);
}

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(gives_bool, 0, 0, _IS_BOOL, 0)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(gives_array, 0, 0, IS_ARRAY, 0)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_MASK_EX(gives_array_or_false, 0, 0, MAY_BE_ARRAY | MAY_BE_FALSE)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_callback, 0, 1, _IS_BOOL, 0)
	ZEND_ARG_TYPE_INFO(0, callback, IS_CALLABLE, 0)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_task, 0, 2, IS_LONG, 0)
	ZEND_ARG_TYPE_INFO(0, pool, IS_STRING, 0)
	ZEND_ARG_TYPE_INFO(0, payload, IS_STRING, 0)
ZEND_END_ARG_INFO()

ZEND_BEGIN_ARG_WITH_RETURN_TYPE_INFO_EX(takes_id, 0, 2, IS_STRING, 0)
	ZEND_ARG_TYPE_INFO(0, id, IS_LONG, 0)
	ZEND_ARG_TYPE_INFO(0, seconds, IS_DOUBLE, 0)
ZEND_END_ARG_INFO()

const zend_function_entry shim_functions[] = {
	ZEND_FE(fastcgi_finish_request, gives_bool)
	ZEND_FALIAS(apache_request_headers, getallheaders, gives_array)
	ZEND_FE(getallheaders, gives_array)
	ZEND_FE(fpm_get_status, gives_array_or_false)
	ZEND_FE(fpm_handle_request, takes_callback)
	ZEND_FE(fpm_handle_task, takes_callback)
	ZEND_FE(fpm_task, takes_task)
	ZEND_FE(fpm_task_wait, takes_id)
	ZEND_FE_END
};
