/* Noting the files that are compiled, and compiling them again for a new opcache. */

#include "shim.h"

#include <zend_exceptions.h>

/* What a pool, a directory or a script can set, and that shapes the code which opcache then gives to all of them. */
static uint64_t compile_settings(void)
{
	return (uint64_t) EG(precision) << 3 | CG(multibyte) << 2 | (EG(assertions) < 0) << 1 | CG(short_tags);
}

/* A stream wrapper or a filter may have given PHP other text than the file has. */
static bool was_read_as_it_is(const zend_file_handle *file)
{
	if (file->type != ZEND_HANDLE_STREAM || file->handle.stream.reader != (zend_stream_reader_t) _php_stream_read) {
		return false;
	}
	php_stream *stream = file->handle.stream.handle;
	return php_stream_is(stream, PHP_STREAM_IS_STDIO) && !stream->readfilters.head && !CG(multibyte);
}

void note_compiled(const zend_file_handle *file, const zend_op_array *code)
{
	if (code && was_read_as_it_is(file)) {
		rs_note_compiled(text_of(code->filename), compile_settings());
	}
}

/* Does nothing if the settings are no longer those that the file was compiled with. */
void shim_compile(const char *path, uint64_t settings)
{
	static zend_file_handle file;
	if (settings != compile_settings()) {
		return;
	}
	/* The request that needs a broken file will report it. */
	int reported = EG(error_reporting);
	EG(error_reporting) = 0;
	zend_try {
		zend_stream_init_filename(&file, path);
		zend_op_array *code = zend_compile_file(&file, ZEND_INCLUDE);
		zend_destroy_file_handle(&file);
		if (code) {
			destroy_op_array(code);
			efree(code);
		}
		zend_clear_exception();
	} zend_end_try();
	EG(error_reporting) = reported;
}
