/*
 * Opcache marks a process as using it with a read lock on byte 1 of a file: two system calls a request, and a tenth of a
 * light one's time. A worker that goes straight on to its next request keeps the lock instead.
 *
 * A restart waits for every such lock. But while one is pending no request takes the lock, and then it is let go.
 */

#include "shim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>

static int lock_file = -1;
static bool is_kept, may_be_kept;
/* What this request has done to the file. */
static bool has_taken_it, has_done_more;

static bool is_about(const struct flock *lock, short type, off_t start, off_t length)
{
	return lock->l_type == type && lock->l_whence == SEEK_SET && lock->l_start == start && lock->l_len == length;
}

static int set_lock(int file, int command, const struct flock *lock)
{
	bool takes = is_about(lock, F_RDLCK, 1, 1), ends_request = is_about(lock, F_UNLCK, 0, 0);
	if (takes && lock_file < 0) {
		lock_file = file;
	}
	if (file != lock_file) {
		return syscall(SYS_fcntl, file, command, lock);
	}
	if (ends_request) {
		is_kept = may_be_kept && has_taken_it && !has_done_more;
		has_taken_it = has_done_more = false;
	} else if (!takes) {
		is_kept = false;
		has_done_more = true;
	}
	int result = is_kept ? 0 : syscall(SYS_fcntl, file, command, lock);
	has_taken_it |= takes && result == 0;
	return result;
}

#if defined(__linux__) && defined(__LP64__)
/* Stands in front of the C library's. */
int fcntl(int file, int command, ...)
{
	va_list rest;
	va_start(rest, command);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	return command == F_SETLK || command == F_SETLKW ? set_lock(file, command, argument) : syscall(SYS_fcntl, file, command, argument);
}

/* Its name in a PHP that was built with _FILE_OFFSET_BITS=64, as the official images are. */
int fcntl64(int file, int command, ...) __attribute__((alias("fcntl")));
#endif

/* PHP loads an extension so that it looks past our fcntl(), unless it is loaded already. This does not start it. */
void bind_opcache_to_us(void)
{
	zval *directory = zend_get_constant_str(ZEND_STRL("PHP_EXTENSION_DIR"));
	char path[MAXPATHLEN];
	if (directory) {
		snprintf(path, sizeof path, "%s/opcache.so", Z_STRVAL_P(directory));
		dlopen(path, RTLD_LAZY);
	}
}

void shim_keep_usage_lock(bool keeps)
{
	may_be_kept = keeps;
}

void shim_drop_usage_lock(void)
{
	if (is_kept) {
		set_lock(lock_file, F_SETLK, &(struct flock){ .l_type = F_UNLCK, .l_whence = SEEK_SET });
	}
}
