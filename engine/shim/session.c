/* A session for each request of a resident script. The extension may be built in, shared or absent. */

#include "shim.h"

#if HAS_LOOPS

static zend_module_entry *module;

#if __has_include(<ext/session/php_session.h>)

#include <dlfcn.h>
#include <ext/session/php_session.h>

/* A shared extension is loaded after the shim, which therefore cannot link to it. */
static zend_ps_globals *session;
static __typeof__(php_session_start) *start_session;
static __typeof__(php_session_flush) *flush_session;
static bool wants_auto_start;

/* Holds session.auto_start back, so that the script can set save handlers and no session is made for nobody. */
void prepare_sessions(void)
{
	module = find_module("session");
	if (!module) {
		return;
	}
	void *library = module->handle ? module->handle : RTLD_DEFAULT;
	start_session = dlsym(library, "php_session_start");
	flush_session = dlsym(library, "php_session_flush");
	session = module->globals_ptr;
	wants_auto_start = session->auto_start;
	session->auto_start = false;
}

void begin_session(bool for_request)
{
	if (session && for_request && (wants_auto_start || session->auto_start)) {
		start_session();
	}
}

static void stop_module_but_keep_handlers(void)
{
	__typeof__(session->mod_user_names) handlers = session->mod_user_names;
	memset(&session->mod_user_names, 0, sizeof handlers);
	session->mod_user_implemented = false;
#if HAS_SESSION_HANDLER_CLASS
	zend_string *handler_class = session->mod_user_class_name;
	session->mod_user_class_name = NULL;
	stop_module(module);
	session->mod_user_class_name = handler_class;
#else
	stop_module(module);
#endif
	session->mod_user_names = handlers;
}

void end_session(void)
{
	if (!session || (session->session_status != php_session_active && !session->id && Z_ISUNDEF(session->http_session_vars))) {
		return;
	}
	flush_session(1);
	stop_module_but_keep_handlers();
	session->auto_start = false;
	start_module(module);
	zval *id = zend_get_constant_str(ZEND_STRL("SID"));
	if (id) {
		zval_ptr_dtor(id);
		ZVAL_EMPTY_STRING(id);
	}
}

#else

/* The headers are of a PHP without sessions. In one that has them, they still end, but so do their save handlers. */
void prepare_sessions(void)
{
	module = find_module("session");
}

void begin_session(bool for_request)
{
	start_module(module);
}

void end_session(void)
{
	stop_module(module);
}

#endif
#endif
