/* The functions with which a script hands work to a task pool. */

#include "shim.h"

#if HAS_LOOPS

#include <ext/spl/spl_exceptions.h>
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

ZEND_FUNCTION(fpm_task)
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

ZEND_FUNCTION(fpm_task_wait)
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

#endif
