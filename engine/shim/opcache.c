/* Opcache: its figures, its restarts, and keeping one pool's settings out of the code that it shares. */

#include "shim.h"

struct opcache_state {
	uint64_t figures[6], restarts;
	bool restart_is_pending, is_used, is_full;
};

/* The time that a worker has for its boot. */
#define BOOT_SECONDS 60

/*
 * The optimizer replaces ini_get() of a system setting with its value, which other pools and later requests would
 * then see. It runs after the real compiler has returned and before opcache's wrapper of that does, so for that time
 * no setting looks like a plain system one.
 */
#define DISGUISE 0x80

static zend_op_array *(*compile_below_opcache)(zend_file_handle *file, int type);
static zend_op_array *(*compile_with_opcache)(zend_file_handle *file, int type);
static bool disguised, has_compiled;
static zif_handler status_handler, reset_handler;

static void set_disguise(bool wanted)
{
	zend_ini_entry *entry;
	if (disguised != wanted) {
		disguised = wanted;
		ZEND_HASH_FOREACH_PTR(EG(ini_directives), entry) {
			entry->modifiable = wanted ? entry->modifiable | DISGUISE : entry->modifiable & ~DISGUISE;
			entry->orig_modifiable &= ~DISGUISE;
		} ZEND_HASH_FOREACH_END();
	}
}

void drop_disguise(void)
{
	set_disguise(false);
}

static zend_op_array *compile_then_disguise(zend_file_handle *file, int type)
{
	has_compiled = true;
	zend_op_array *code = compile_below_opcache(file, type);
	note_compiled(file, code);
	set_disguise(true);
	return code;
}

static zend_op_array *compile_then_drop_disguise(zend_file_handle *file, int type)
{
	zend_op_array *code = compile_with_opcache(file, type);
	drop_disguise();
	return code;
}

/* opcache_compile_file() goes round PHP's hook. A preload is optimized only when its script has ended. */
static ZEND_NAMED_FUNCTION(compile_ahead)
{
	call_wrapped(INTERNAL_FUNCTION_PARAM_PASSTHRU);
	set_disguise(disguised && CG(compiler_options) & ZEND_COMPILE_PRELOAD);
}

/* For a preload script, and for an error handler that a compilation calls. */
static ZEND_NAMED_FUNCTION(call_undisguised)
{
	bool was_disguised = disguised;
	drop_disguise();
	call_wrapped(INTERNAL_FUNCTION_PARAM_PASSTHRU);
	set_disguise(was_disguised);
}

bool shim_take_has_compiled(void)
{
	bool answer = has_compiled;
	has_compiled = false;
	return answer;
}

/* Opcache exports nothing, so this calls a function of its for scripts, with false for each argument. Profilers do not see it. */
static void call_opcache(zif_handler handler, uint32_t arguments, zval *result)
{
	static zend_function function = { .internal_function = { .type = ZEND_INTERNAL_FUNCTION } };
	ZVAL_NULL(result);
	if (!handler) {
		return;
	}
	/* opcache.restrict_api goes by the name of the running script. */
	char *script = SG(request_info).path_translated;
	SG(request_info).path_translated = INI_STR("opcache.restrict_api");
	zend_execute_data *call = zend_vm_stack_push_call_frame(ZEND_CALL_TOP_FUNCTION, &function, arguments, NULL);
	for (uint32_t number = 1; number <= arguments; number++) {
		ZVAL_FALSE(ZEND_CALL_ARG(call, number));
	}
	call->prev_execute_data = EG(current_execute_data);
	EG(current_execute_data) = call;
	handler(call, result);
	EG(current_execute_data) = call->prev_execute_data;
	zend_vm_stack_free_call_frame(call);
	SG(request_info).path_translated = script;
}

static bool get_status(zval *status)
{
	if (PG(memory_limit) > 0 && zend_memory_usage(true) + (4 << 20) > (size_t) PG(memory_limit)) {
		return false;
	}
	call_opcache(status_handler, 1, status);
	return Z_TYPE_P(status) == IS_ARRAY;
}

static uint64_t figure(zval *status, const char *group, const char *name)
{
	zval *figures = group ? zend_hash_str_find(Z_ARR_P(status), group, strlen(group)) : status;
	zval *value = figures && Z_TYPE_P(figures) == IS_ARRAY ? zend_hash_str_find(Z_ARR_P(figures), name, strlen(name)) : NULL;
	return value ? (uint64_t) zval_get_long(value) : 0;
}

static uint64_t statistic(zval *status, const char *name)
{
	return figure(status, "opcache_statistics", name);
}

static __attribute__((noinline)) bool read_state(struct opcache_state *state)
{
	zval status;
	if (!get_status(&status)) {
		return false;
	}
	/* With opcache.file_cache_only there are none. */
	bool has_figures = statistic(&status, "start_time") != 0;
	*state = (struct opcache_state){
		.figures = { figure(&status, "memory_usage", "used_memory"), figure(&status, "memory_usage", "free_memory"),
			figure(&status, "memory_usage", "wasted_memory"), statistic(&status, "num_cached_scripts"),
			statistic(&status, "hits"), statistic(&status, "misses") },
		.restarts = statistic(&status, "oom_restarts") + statistic(&status, "hash_restarts") + statistic(&status, "manual_restarts"),
		.restart_is_pending = figure(&status, NULL, "restart_pending"),
		.is_used = figure(&status, NULL, "opcache_enabled"),
		.is_full = figure(&status, NULL, "cache_full"),
	};
	zval_ptr_dtor(&status);
	return has_figures;
}

bool shim_opcache_state(struct opcache_state *state)
{
	volatile bool found = false;
	if (!CG(unclean_shutdown) && !EG(exception)) {
		zend_try {
			found = read_state(state);
		} zend_end_try();
	}
	return found;
}

void shim_reset_opcache(void)
{
	zval result;
	zend_try {
		call_opcache(reset_handler, 0, &result);
	} zend_end_try();
}

static bool was_emptied_lately(void)
{
	zval status;
	if (!get_status(&status)) {
		return false;
	}
	uint64_t emptied = MAX(statistic(&status, "start_time"), statistic(&status, "last_restart_time"));
	zval_ptr_dtor(&status);
	return emptied + BOOT_SECONDS > (uint64_t) time(NULL);
}

/* A restart has resident scripts boot again, so one that asks for it in every boot would never come to rest. */
static ZEND_NAMED_FUNCTION(reset_cache)
{
	if (is_booting && was_emptied_lately()) {
		RETURN_TRUE;
	}
	call_wrapped(INTERNAL_FUNCTION_PARAM_PASSTHRU);
	rs_report_opcache();
}

/* The module's own list still has them if disable_functions names them. */
static void find_handlers(void)
{
	zend_module_entry *module = find_module("zend opcache");
	for (const zend_function_entry *entry = module ? module->functions : NULL; entry && entry->fname; entry++) {
		if (!strcmp(entry->fname, "opcache_get_status")) {
			status_handler = entry->handler;
		} else if (!strcmp(entry->fname, "opcache_reset")) {
			reset_handler = entry->handler;
		}
	}
}

void hook_below_opcache(void)
{
	find_handlers();
	compile_below_opcache = zend_compile_file;
	zend_compile_file = compile_then_disguise;
	wrap_function("opcache_compile_file", compile_ahead);
	wrap_function("opcache_reset", reset_cache);
	wrap_function("ini_get_all", call_undisguised);
}

void hook_above_opcache(void)
{
	drop_disguise();
	compile_with_opcache = zend_compile_file;
	zend_compile_file = compile_with_opcache == compile_then_disguise ? compile_below_opcache : compile_then_drop_disguise;
}
