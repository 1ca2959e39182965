/* A request's params as $_SERVER, $_ENV and getenv() show them. */

#include "shim.h"

static void (*import_real_environment)(zval *array);

static void register_filtered(int source, const char *name, struct text value, zval *array)
{
	char *bytes = (char *) value.bytes;
	size_t length = value.length;
	if (sapi_module.input_filter(source, (char *) name, &bytes, value.length, &length)) {
		php_register_variable_safe((char *) name, bytes, length, array);
	}
}

static void register_params_filtered(int source, zval *array)
{
	struct text name, value;
	for (size_t index = rs_param_count(); index--;) {
		if (rs_param_at(index, &name, &value)) {
			register_filtered(source, name.bytes, value, array);
		}
	}
}

static void register_params(zval *array)
{
	struct text name, value;
	for (size_t index = rs_param_count(); index--;) {
		if (rs_param_at(index, &name, &value)) {
			php_register_variable_safe((char *) name.bytes, (char *) value.bytes, value.length, array);
		}
	}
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

static void import_environment(zval *array)
{
	/* Whichever of $_ENV and $_SERVER comes second starts as a copy of the first, as in php-fpm. */
	if (shim_role == ROLE_CLASSIC && (copy_if_built(TRACK_VARS_ENV, array) || copy_if_built(TRACK_VARS_SERVER, array))) {
		return;
	}
	/* PHP adds a few of its own afterwards. */
	zend_hash_extend(Z_ARR_P(array), zend_hash_num_elements(Z_ARR_P(array)) + rs_param_count() + 8, HT_IS_PACKED(Z_ARR_P(array)));
	import_real_environment(array);
	bool is_env = array == &PG(http_globals)[TRACK_VARS_ENV];
	/* A resident script's $_ENV lasts, so no request's params may get into it. */
	if (!is_env || shim_role == ROLE_CLASSIC) {
		register_params_filtered(is_env ? PARSE_ENV : PARSE_SERVER, array);
	}
}

static void load_environment(zval *array)
{
	import_real_environment(array);
	register_params(array);
}

void register_variables(zval *array)
{
	php_import_environment_variables(array);
	register_filtered(PARSE_SERVER, "PHP_SELF", rs_php_self(), array);
}

/* Once the extensions have started, and before anything is preloaded. */
void install_environment_hooks(void)
{
	import_real_environment = php_import_environment_variables;
	php_import_environment_variables = import_environment;
	if (&php_load_environment_variables) {
		php_load_environment_variables = load_environment;
	}
}
