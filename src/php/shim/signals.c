/* Signals and the time limit, as far as PHP has a part in them. */

#include "shim.h"

#include <dlfcn.h>
#include <sys/time.h>

/* The functions that give up when a signal handler has run. PHP's streams and the usual client libraries try again. */
static const char *const waiting_functions[] = { "sleep", "usleep", "time_nanosleep", "stream_select", "stream_socket_accept",
	"socket_select", "socket_accept", "socket_read", "socket_recv", "socket_recvfrom", "socket_recvmsg", "socket_connect",
	"socket_write", "socket_send", "socket_sendto", "socket_sendmsg", "msg_receive", "msg_send", "mysqli_poll", "pg_socket_poll" };
/* All of its functions do. */
#define WAITING_MODULE "ftp"
static const char *const signal_functions[] = { "pcntl_signal", "pcntl_sigprocmask", "pcntl_alarm" };

static bool is_worker, has_used_signals;

static ZEND_NAMED_FUNCTION(wait_undisturbed)
{
	sigset_t mask;
	volatile bool has_bailed_out = false;
	rs_shield_from_signals(has_used_signals, &mask);
	zend_try {
		call_wrapped(INTERNAL_FUNCTION_PARAM_PASSTHRU);
	} zend_catch {
		has_bailed_out = true;
	} zend_end_try();
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (has_bailed_out) {
		zend_bailout();
	}
}

static ZEND_NAMED_FUNCTION(use_signals)
{
	has_used_signals = true;
	call_wrapped(INTERNAL_FUNCTION_PARAM_PASSTHRU);
}

/* Again after each extension that is loaded late. */
void hook_signal_functions(void)
{
	for (size_t index = 0; index < COUNT(waiting_functions); index++) {
		wrap_function(waiting_functions[index], wait_undisturbed);
	}
	zend_module_entry *module = zend_hash_str_find_ptr(&module_registry, ZEND_STRL(WAITING_MODULE));
	for (const zend_function_entry *function = module ? module->functions : NULL; function && function->fname; function++) {
		wrap_function(function->fname, wait_undisturbed);
	}
	for (size_t index = 0; index < COUNT(signal_functions); index++) {
		wrap_function(signal_functions[index], use_signals);
	}
}

bool script_has_used_signals(void)
{
	return has_used_signals;
}

#ifdef ZEND_SIGNALS
static zend_signal_entry_t timeout_handler;

/* Stands in front of libphp's, which makes two system calls for each request to install the same timeout handler. */
void zend_signal(int number, void (*handler)(int))
{
	if (number == SIGPROF && timeout_handler.handler == (void *) handler && !has_used_signals) {
		SIGG(handlers)[SIGPROF - 1] = timeout_handler;
		return;
	}
	((void (*)(int, void (*)(int))) dlsym(RTLD_NEXT, "zend_signal"))(number, handler);
	if (number == SIGPROF && is_worker) {
		timeout_handler = SIGG(handlers)[SIGPROF - 1];
	}
}
#endif

/* After the worker has installed its handlers. */
void take_signals_as_worker(void)
{
	is_worker = true;
#ifdef ZEND_SIGNALS
	/* Zend would otherwise take over seven signals anew for every request. */
	zend_signal_startup();
	SIGG(reset) = 0;
#endif
}

void reset_signals_if_used(void)
{
	if (has_used_signals) {
		has_used_signals = false;
		rs_reset_signals();
#ifdef ZEND_SIGNALS
		timeout_handler.handler = NULL;
#endif
	}
}

/* zend_unset_timeout() does nothing if the last limit that was set is 0, though that leaves an earlier one running. */
void stop_timer(void)
{
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	zend_unset_timeout();
}
