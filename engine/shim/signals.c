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

/*
 * As each request starts, PHP installs the same handler for its time limit and unblocks that signal. These two stand in
 * front of the C library's, and leave both system calls out where they would change nothing.
 */
#define NO_ACTION (struct sigaction){ .sa_flags = -1 }
static struct sigaction timeout_action = { .sa_flags = -1 };
static bool is_request_starting, has_skipped_sigaction;

void expect_timeout_handler(bool is_expected)
{
	is_request_starting = is_expected;
	has_skipped_sigaction = false;
}

static bool is_installed(const struct sigaction *action)
{
	return action->sa_sigaction == timeout_action.sa_sigaction && action->sa_flags == timeout_action.sa_flags;
}

int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	static __typeof__(sigaction) *next;
	if (number == SIGPROF && action) {
		has_skipped_sigaction = is_request_starting && !old && is_installed(action);
		if (has_skipped_sigaction) {
			return 0;
		}
		bool will_last = is_worker && is_request_starting && !(action->sa_flags & SA_RESETHAND);
		timeout_action = will_last ? *action : NO_ACTION;
	}
	if (!next) {
		next = dlsym(RTLD_NEXT, "sigaction");
	}
	return next(number, action, old);
}

int sigprocmask(int how, const sigset_t *signals, sigset_t *old)
{
	if (has_skipped_sigaction && how == SIG_UNBLOCK && !old && signals && sigismember(signals, SIGPROF)) {
		has_skipped_sigaction = false;
		return 0;
	}
	int error = pthread_sigmask(how, signals, old);
	if (error) {
		errno = error;
	}
	return error ? -1 : 0;
}

/* After the worker has installed its handlers. */
void take_signals_as_worker(void)
{
	is_worker = true;
	/* Zend would otherwise take over seven signals anew for every request. */
	if (&zend_signal_startup) {
		zend_signal_startup();
		SIGG(reset) = 0;
	}
}

void reset_signals_if_used(void)
{
	if (has_used_signals) {
		has_used_signals = false;
		rs_reset_signals();
		timeout_action = NO_ACTION;
	}
}

/* zend_unset_timeout() does nothing if the last limit that was set is 0, though that leaves an earlier one running. */
void stop_timer(void)
{
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	zend_unset_timeout();
}
