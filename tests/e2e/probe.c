/* A shared extension that does what profilers, tracers and pcntl do to the process that they live in. */

#include <php.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

/* Observers are told of built-in functions from PHP 8.2. Profilers for older versions take over the call itself. */
#define HAS_OBSERVERS (PHP_VERSION_ID >= 80200)
#if HAS_OBSERVERS
#include <zend_observer.h>
#endif

static zend_long status_calls;

static void *idle(void *unused)
{
	sigset_t none;
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	for (;;) {
		pause();
	}
	return unused;
}

static void start_thread(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, idle, NULL);
}

static void on_crash(int number)
{
	static const char words[] = "the extension saw the crash\n";
	_exit(write(STDERR_FILENO, words, sizeof words - 1) > 0 ? number : 1);
}

static void count_call(zend_execute_data *call)
{
	zend_string *name = call->func->common.function_name;
	status_calls += name && zend_string_equals_literal(name, "opcache_get_status");
}

#if HAS_OBSERVERS
static zend_observer_fcall_handlers observe(zend_execute_data *call)
{
	return (zend_observer_fcall_handlers){ count_call, NULL };
}
#else
static void count_and_call(zend_execute_data *call, zval *result)
{
	count_call(call);
	execute_internal(call, result);
}
#endif

static ZEND_FUNCTION(probe_status_calls)
{
	RETURN_LONG(status_calls);
}

/* What the child of a popen() has blocked. */
static ZEND_FUNCTION(probe_child_mask)
{
	char line[64] = "";
	FILE *child = popen("exec grep SigBlk /proc/self/status", "r");
	RETVAL_STRING(fgets(line, sizeof line, child) ? line : "");
	pclose(child);
}

static ZEND_FUNCTION(probe_block_all)
{
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
}

/* What the real one leaves behind at the end of a request that has set a handler. */
static ZEND_FUNCTION(pcntl_signal)
{
	signal(SIGTERM, SIG_DFL);
}

static ZEND_FUNCTION(pcntl_fork)
{
	RETURN_LONG(fork());
}

static ZEND_FUNCTION(probe_child_status)
{
	int status = 0;
	wait(&status);
	RETURN_LONG(WEXITSTATUS(status));
}

ZEND_BEGIN_ARG_INFO(none, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry functions[] = {
	ZEND_FE(probe_status_calls, none)
	ZEND_FE(probe_child_mask, none)
	ZEND_FE(probe_block_all, none)
	ZEND_FALIAS(pcntl_sigprocmask, probe_block_all, none)
	ZEND_FE(pcntl_signal, none)
	ZEND_FE(pcntl_fork, none)
	ZEND_FE(probe_child_status, none)
	ZEND_FE_END
};

static PHP_MINIT_FUNCTION(probe)
{
	start_thread();
	pthread_atfork(NULL, NULL, start_thread);
	signal(SIGBUS, on_crash);
#if HAS_OBSERVERS
	zend_observer_fcall_register(observe);
#else
	zend_execute_internal = count_and_call;
#endif
	return SUCCESS;
}

static zend_module_entry probe_module_entry = {
	STANDARD_MODULE_HEADER, "probe", functions, PHP_MINIT(probe), NULL, NULL, NULL, NULL, "1", STANDARD_MODULE_PROPERTIES
};

ZEND_GET_MODULE(probe)
