/* A request's params as $_SERVER, $_ENV and getenv() show them. */

#include "shim.h"

#include <dlfcn.h>

static void (*import_real_environment)(zval *array);

/* Early releases of 8.2 do not have this hook. */
extern void (*php_load_environment_variables)(zval *array) __attribute__((weak));

/*
 * PHP's input filter keeps a second copy of every variable for filter_input(), which few scripts call, and that is
 * most of the time that $_SERVER takes. So while the filter would change nothing, it is told only when one does.
 */
static const char *const filter_readers[] = { "filter_input", "filter_input_array", "filter_has_var" };
static zif_handler real_filter_readers[3];
static zend_ini_entry *default_filter;
static bool filter_is_behind;

static void register_filtered(int source, const char *name, struct text value, zval *array)
{
	char *bytes = (char *) value.bytes;
	size_t length = value.length;
	if (sapi_module.input_filter(source, name, &bytes, value.length, &length)) {
		php_register_variable_safe(name, bytes, length, array);
	}
}

static void register_params_filtered(int source, zval *array)
{
	struct text name, value;
	for (size_t place = rs_param_places(); place--;) {
		if (rs_param_at(place, &name, &value)) {
			register_filtered(source, name.bytes, value, array);
		}
	}
}

/* PHP rewrites names with blanks, dots or brackets, and reads some that begin otherwise as numbers. */
static bool is_plain(struct text name)
{
	return name.bytes[0] >= 'A' && name.bytes[0] <= 'Z' && strcspn(name.bytes, " .[") == name.length;
}

static void register_params(zval *array)
{
	size_t places = rs_param_places();
	/* PHP adds a few of its own afterwards. */
	zend_hash_extend(Z_ARR_P(array), zend_hash_num_elements(Z_ARR_P(array)) + places + 8, HT_IS_PACKED(Z_ARR_P(array)));
	struct text name, value;
	for (size_t place = places; place--;) {
		if (!rs_param_at(place, &name, &value)) {
			continue;
		}
		zval string;
		ZVAL_STRINGL_FAST(&string, value.bytes, value.length);
		if (is_plain(name)) {
			zend_hash_str_update(Z_ARR_P(array), name.bytes, name.length, &string);
		} else {
			php_register_variable_ex(name.bytes, &string, array);
		}
	}
}

static void catch_filter_up(void)
{
	zend_is_auto_global(ZSTR_KNOWN(ZEND_STR_AUTOGLOBAL_SERVER));
	if (filter_is_behind) {
		filter_is_behind = false;
		/* The filter writes to $_SERVER as well, which the script may have changed by now. */
		zval *server = &PG(http_globals)[TRACK_VARS_SERVER], real = *server;
		array_init(server);
		register_params_filtered(PARSE_SERVER, server);
		register_filtered(PARSE_SERVER, "PHP_SELF", rs_php_self(), server);
		zval_ptr_dtor(server);
		*server = real;
	}
}

#define FILTER_READER(index) \
	static ZEND_NAMED_FUNCTION(filter_reader_##index) \
	{ \
		zval *source = ZEND_NUM_ARGS() ? ZEND_CALL_ARG(execute_data, 1) : NULL; \
		if (source && (Z_TYPE_P(source) != IS_LONG || Z_LVAL_P(source) == PARSE_SERVER)) { \
			catch_filter_up(); \
		} \
		real_filter_readers[index](INTERNAL_FUNCTION_PARAM_PASSTHRU); \
	}
FILTER_READER(0)
FILTER_READER(1)
FILTER_READER(2)

/* Another extension's filter may have reasons of its own to see every variable at once. */
static void defer_filter_if_built_in(void)
{
	Dl_info filter, php;
	if (!dladdr((void *) sapi_module.input_filter, &filter) || !dladdr((void *) php_default_input_filter, &php) || filter.dli_fbase != php.dli_fbase) {
		return;
	}
	const zif_handler ours[] = { filter_reader_0, filter_reader_1, filter_reader_2 };
	for (size_t index = 0; index < sizeof ours / sizeof *ours; index++) {
		zend_function *function = find_function(filter_readers[index]);
		if (function) {
			real_filter_readers[index] = function->internal_function.handler;
			function->internal_function.handler = ours[index];
		}
	}
	default_filter = zend_hash_str_find_ptr(EG(ini_directives), ZEND_STRL("filter.default"));
}

static bool copy_if_built(int track, zval *array)
{
	zval *built = &PG(http_globals)[track];
	if (Z_TYPE_P(built) != IS_ARRAY || Z_ARR_P(built) == Z_ARR_P(array) || !zend_hash_num_elements(Z_ARR_P(built))) {
		return false;
	}
	zend_array_destroy(Z_ARR_P(array));
	Z_ARR_P(array) = zend_array_dup(Z_ARR_P(built));
	return true;
}

/* Says whether the filter has yet to see the params. */
static bool import_variables(zval *array, bool may_defer)
{
	/* Whichever of $_ENV and $_SERVER comes second starts as a copy of the first, as in php-fpm. */
	if (shim_role == ROLE_CLASSIC && (copy_if_built(TRACK_VARS_ENV, array) || copy_if_built(TRACK_VARS_SERVER, array))) {
		return false;
	}
	import_real_environment(array);
	bool is_env = array == &PG(http_globals)[TRACK_VARS_ENV];
	if (may_defer) {
		register_params(array);
	} else if (!is_env || shim_role == ROLE_CLASSIC) {
		/* A resident script's $_ENV lasts, so no request's params may get into it. */
		register_params_filtered(is_env ? PARSE_ENV : PARSE_SERVER, array);
	}
	return may_defer;
}

static void import_environment(zval *array)
{
	import_variables(array, false);
}

static void load_environment(zval *array)
{
	import_real_environment(array);
	register_params(array);
}

void register_variables(zval *array)
{
	bool may_defer = default_filter && default_filter->value && zend_string_equals_literal(default_filter->value, "unsafe_raw");
	filter_is_behind = import_variables(array, may_defer);
	struct text self = rs_php_self();
	if (filter_is_behind) {
		add_assoc_stringl(array, "PHP_SELF", self.bytes, self.length);
	} else {
		register_filtered(PARSE_SERVER, "PHP_SELF", self, array);
	}
}

void forget_variables(void)
{
	filter_is_behind = false;
}

/* Once the extensions have started, and before anything is preloaded. */
void install_environment_hooks(void)
{
	import_real_environment = php_import_environment_variables;
	php_import_environment_variables = import_environment;
	if (&php_load_environment_variables) {
		php_load_environment_variables = load_environment;
	}
	defer_filter_if_built_in();
}
