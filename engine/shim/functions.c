/* The functions that scripts can call. stubs/fpm.php describes them. */

#include "shim.h"

#include <ext/standard/head.h>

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
			sapi_add_request_header((char *) name.bytes, name.length, (char *) value.bytes, value.length, return_value);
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

RETURNS(gives_bool, MAY_BE_FALSE | MAY_BE_TRUE)
RETURNS(gives_array, MAY_BE_ARRAY)
RETURNS(gives_array_or_false, MAY_BE_ARRAY | MAY_BE_FALSE)

#if HAS_LOOPS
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
#endif

const zend_function_entry shim_functions[] = {
	ZEND_FE(fastcgi_finish_request, gives_bool)
	ZEND_FALIAS(apache_request_headers, getallheaders, gives_array)
	ZEND_FE(getallheaders, gives_array)
	ZEND_FE(fpm_get_status, gives_array_or_false)
#if HAS_LOOPS
	ZEND_FE(fpm_handle_request, takes_callback)
	ZEND_FE(fpm_handle_task, takes_callback)
	ZEND_FE(fpm_task, takes_task)
	ZEND_FE(fpm_task_wait, takes_id)
#endif
	ZEND_FE_END
};
