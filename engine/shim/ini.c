/* The layers of settings above php.ini: a pool's, a request's and a directory's. */

#include "shim.h"

#include <ext/standard/dl.h>
#include <zend_ini_scanner.h>

struct kept {
	zend_string *value;
	uint8_t modifiable;
};

/* A resident script's one PHP request outlasts the requests that it serves, so their changes are undone by hand. */
static HashTable *kept_settings;

static zend_ini_entry *find_entry(struct text name)
{
	return zend_hash_str_find_ptr(EG(ini_directives), name.bytes, name.length);
}

static void parsed(zval *name, zval *value, zval *offset, int type, void *visitor)
{
	bool has_text = value && Z_TYPE_P(value) == IS_STRING;
	rs_visit(visitor, text_of(Z_STR_P(name)), text_of(has_text ? Z_STR_P(value) : NULL), type == ZEND_INI_PARSER_ENTRY);
}

bool shim_parse_settings(char *source, void *visitor)
{
	volatile bool ok = false;
	zend_try {
		ok = zend_parse_ini_string(source, true, ZEND_INI_SCANNER_NORMAL, parsed, visitor) == SUCCESS;
	} zend_end_try();
	return ok;
}

bool shim_has_constant(struct text name)
{
	return zend_get_constant_str(name.bytes, name.length) != NULL;
}

struct text shim_php_ini_value(struct text name)
{
	zval *value = cfg_get_entry(name.bytes, name.length);
	return text_of(value && Z_TYPE_P(value) == IS_STRING ? Z_STR_P(value) : NULL);
}

/* For a setting that no extension has registered yet. */
void shim_set_php_ini_value(struct text name, struct text value)
{
	zval copy;
	ZVAL_NEW_STR(&copy, zend_string_init(value.bytes, value.length, true));
	zend_hash_str_update(php_ini_get_configuration_hash(), name.bytes, name.length, &copy);
}

struct text shim_setting(struct text name)
{
	zend_ini_entry *entry = find_entry(name);
	return text_of(entry ? entry->value : NULL);
}

/* Replaces an entry's master value, whatever its access level, or with no value only locks it. False if unknown. */
bool shim_set_for_good(struct text name, struct text value, bool lock)
{
	zend_ini_entry *entry = find_entry(name);
	if (!entry) {
		return false;
	}
	zend_try {
		bool accepted = true;
		if (value.bytes) {
			zend_string *copy = zend_string_init(value.bytes, value.length, true);
			GC_MAKE_PERSISTENT_LOCAL(copy);
			accepted = !entry->on_modify
				|| entry->on_modify(entry, copy, entry->mh_arg1, entry->mh_arg2, entry->mh_arg3, ZEND_INI_STAGE_ACTIVATE) == SUCCESS;
			entry->value = accepted ? copy : entry->value;
		}
		if (accepted && lock) {
			entry->modifiable = ZEND_INI_SYSTEM;
		}
	} zend_end_try();
	return true;
}

/* Changes an entry until the request ends. False if unknown. */
bool shim_set_for_request(struct text name, struct text value, bool lock)
{
	zend_ini_entry *entry = find_entry(name);
	if (!entry) {
		return false;
	}
	zend_try {
		if (shim_role != ROLE_CLASSIC) {
			keep_setting(entry);
		}
		zend_string *copy = zend_string_init(value.bytes, value.length, false);
		zend_alter_ini_entry_ex(entry->name, copy, lock ? ZEND_INI_SYSTEM : ZEND_INI_USER, ZEND_INI_STAGE_ACTIVATE, true);
		zend_string_release(copy);
	} zend_end_try();
	return true;
}

void keep_setting(zend_ini_entry *entry)
{
	if (!kept_settings) {
		kept_settings = zend_new_array(8);
		kept_settings->pDestructor = NULL;
	}
	if (!zend_hash_exists(kept_settings, entry->name)) {
		struct kept kept = { entry->value ? zend_string_copy(entry->value) : NULL, entry->modifiable };
		zend_hash_add_mem(kept_settings, entry->name, &kept, sizeof kept);
	}
}

void restore_kept_settings(void)
{
	zend_string *name;
	struct kept *kept;
	if (!kept_settings) {
		return;
	}
	ZEND_HASH_FOREACH_STR_KEY_PTR(kept_settings, name, kept) {
		zend_ini_entry *entry = zend_hash_find_ptr(EG(ini_directives), name);
		if (entry->modified && kept->value == entry->orig_value) {
			zend_restore_ini_entry(name, ZEND_INI_STAGE_DEACTIVATE);
		} else if (kept->value && kept->value != entry->value) {
			zend_alter_ini_entry_ex(name, kept->value, ZEND_INI_USER, ZEND_INI_STAGE_ACTIVATE, true);
		}
		entry->modifiable = kept->modifiable;
		if (kept->value) {
			zend_string_release(kept->value);
		}
		efree(kept);
	} ZEND_HASH_FOREACH_END();
	zend_hash_clean(kept_settings);
}

bool shim_load_extension(char *file)
{
	volatile bool loaded = false;
	zend_try {
		zend_interned_strings_switch_storage(false);
		loaded = php_load_extension(file, MODULE_PERSISTENT, true) == SUCCESS;
		zend_interned_strings_switch_storage(!is_starting);
		/* Otherwise it would get no start-up and shutdown for each request. */
		zend_collect_module_handlers();
		hook_signal_functions();
	} zend_end_try();
	return loaded;
}

void shim_disable_functions(const char *names)
{
	zend_try {
		disable_functions(names);
	} zend_end_try();
}

void shim_disable_class(struct text name)
{
	zend_try {
		disable_class(name.bytes, name.length);
	} zend_end_try();
}

HashTable *shim_new_user_settings(void)
{
	HashTable *table = pemalloc(sizeof *table, true);
	zend_hash_init(table, 0, NULL, config_zval_dtor, true);
	return table;
}

void shim_free_user_settings(HashTable *table)
{
	zend_hash_destroy(table);
	pefree(table, true);
}

void shim_read_user_settings(HashTable *table, char *directory, char *filename)
{
	zend_try {
		php_parse_user_ini_file(directory, filename, table);
	} zend_end_try();
}

/* [HOST=] and [PATH=] sections of php.ini, then .user.ini files. */
int apply_directory_settings(void)
{
	const char *script = SG(request_info).path_translated;
	if (!SG(server_context) || !script || shim_role != ROLE_CLASSIC) {
		return SUCCESS;
	}
	const char *host = php_ini_has_per_host_config() ? rs_host() : NULL;
	if (host) {
		php_ini_activate_per_host_config(host, strlen(host));
	}
	const char *slash = strrchr(script, '/');
	struct text directory = { script, slash ? (size_t) (slash - script) + 1 : 0 };
	if (php_ini_has_per_dir_config()) {
		char *copy = estrndup(directory.bytes, directory.length);
		php_ini_activate_per_dir_config(copy, directory.length);
		efree(copy);
	}
	if (PG(user_ini_filename) && *PG(user_ini_filename)) {
		HashTable *settings = rs_user_settings(directory, text_of_c(PG(user_ini_filename)), PG(user_ini_cache_ttl));
		if (settings) {
			php_ini_activate_config(settings, PHP_INI_PERDIR, PHP_INI_STAGE_HTACCESS);
		}
	}
	SG(request_info).content_length = rs_measure_further();
	return SUCCESS;
}
