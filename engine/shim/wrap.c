/* Puts a function of ours in front of a built-in one. Scripts and profilers still see the same function. */

#include "shim.h"

static struct {
	const char *name;
	zif_handler handler;
} wrapped[96];
static size_t wrapped_count;

/* Does nothing if there is no such function, or if it is wrapped already. */
void wrap_function(const char *name, zif_handler wrapper)
{
	zend_function *function = find_function(name);
	bool is_built_in = function && function->type == ZEND_INTERNAL_FUNCTION && !is_disabled(function);
	if (is_built_in && !wrapped_handler(name) && wrapped_count < COUNT(wrapped)) {
		wrapped[wrapped_count].name = name;
		wrapped[wrapped_count++].handler = function->internal_function.handler;
		function->internal_function.handler = wrapper;
	}
}

zif_handler wrapped_handler(const char *name)
{
	for (size_t index = 0; index < wrapped_count; index++) {
		if (!strcmp(wrapped[index].name, name)) {
			return wrapped[index].handler;
		}
	}
	return NULL;
}

ZEND_NAMED_FUNCTION(call_wrapped)
{
	wrapped_handler(ZSTR_VAL(EX(func)->common.function_name))(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}
