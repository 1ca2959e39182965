/* The SAPI's callbacks, and the steps of one request. */

#include "shim.h"

#include <http_status_codes.h>

struct outcome {
	uint64_t memory;
	int status, exit_status;
	bool has_used_signals;
};

/* PHP only tests the server context for NULL, which means that there is no request. */
static char in_request;
static const char *cookies;

static size_t write_output(const char *bytes, size_t length)
{
	if (rs_write((struct text){ bytes, length }) == PEER_GONE) {
		php_handle_aborted_connection();
		return 0;
	}
	return length;
}

static void flush_output(void *context)
{
	if (FLUSH_SENDS_HEADERS && context) {
		sapi_send_headers();
	}
	if (rs_flush() == PEER_GONE) {
		php_handle_aborted_connection();
	}
}

static int send_headers(sapi_headers_struct *headers)
{
	if (SG(request_info).no_headers || !SG(server_context)) {
		return SAPI_HEADER_SENT_SUCCESSFULLY;
	}
	for (zend_llist_element *element = headers->headers.head; element; element = element->next) {
		sapi_header_struct *header = (sapi_header_struct *) element->data;
		rs_header((struct text){ header->header, header->header_len });
	}
	const http_response_status_code_pair *known = http_status_map;
	while (known->code && known->code != headers->http_response_code) {
		known++;
	}
	if (rs_headers_end(headers->http_response_code, text_of_c(headers->http_status_line), text_of_c(known->str)) == PEER_GONE) {
		php_handle_aborted_connection();
	}
	return SAPI_HEADER_SENT_SUCCESSFULLY;
}

static size_t read_body(char *buffer, size_t length)
{
	bool cut_short = false;
	size_t count = SG(server_context) ? rs_read_body((struct room){ buffer, length }, &cut_short) : 0;
	/* The stream would report an ordinary end, and the script would take half a body for the whole. */
	if (cut_short && EG(current_execute_data)) {
		zend_error_noreturn(E_ERROR, "The request body is incomplete");
	}
	return count;
}

static char *read_cookies(void)
{
	return (char *) cookies;
}

/* PHP goes on to the environment itself, whose values it does not filter. */
static char *get_variable(callback_char *name, size_t length)
{
	return (char *) rs_param((struct text){ name, length });
}

static void log_message(callback_char *message, int syslog_type)
{
	rs_log(text_of_c(message));
}

void install_request_callbacks(sapi_module_struct *sapi)
{
	install_directory_settings(sapi, apply_directory_settings);
	sapi->ub_write = write_output;
	sapi->flush = flush_output;
	sapi->getenv = get_variable;
	sapi->send_headers = send_headers;
	sapi->read_post = read_body;
	sapi->read_cookies = read_cookies;
	sapi->register_server_variables = register_variables;
	sapi->log_message = log_message;
}

void describe_request(const struct request *request)
{
	sapi_request_info *info = &SG(request_info);
	SG(server_context) = request->status ? &in_request : NULL;
	SG(sapi_headers).http_response_code = request->status ? request->status : 200;
	info->request_method = request->method;
	info->query_string = (char *) request->query;
	info->content_type = request->content_type;
	info->content_length = request->content_length;
	info->request_uri = (char *) request->uri;
	info->proto_num = 1000;
	if (info->path_translated) {
		efree(info->path_translated);
	}
	info->path_translated = request->script ? estrdup(request->script) : NULL;
	info->auth_user = info->auth_password = info->auth_digest = NULL;
	cookies = request->cookies;
	php_handle_auth_data(request->authorization);
}

bool shim_request_start(const struct request *request)
{
	volatile bool started = false;
	zend_try {
		/* The last request's copy went with its heap. */
		SG(request_info).path_translated = NULL;
		describe_request(request);
		expect_timeout_handler(true);
		started = php_request_startup() == SUCCESS;
		expect_timeout_handler(false);
		SG(options) |= SAPI_OPTION_NO_CHDIR;
		EG(exit_status) = 0;
	} zend_end_try();
	return started;
}

void shim_reply(int status, struct text body)
{
	zend_try {
		SG(sapi_headers).http_response_code = status;
		PHPWRITE(body.bytes, body.length);
	} zend_end_try();
}

struct text shim_real_path(struct text path)
{
	static char resolved[MAXPATHLEN];
	char name[MAXPATHLEN];
	if (path.length >= sizeof name) {
		return text_of_c(NULL);
	}
	memcpy(name, path.bytes, path.length);
	name[path.length] = '\0';
	volatile bool found = false;
	zend_try {
		found = tsrm_realpath(name, resolved) != NULL;
	} zend_end_try();
	return text_of_c(found ? resolved : NULL);
}

struct text shim_doc_root(void)
{
	return text_of_c(PG(doc_root));
}

uint64_t shim_form_limit(void)
{
	return PG(enable_post_data_reading) && SG(post_max_size) > 0 ? SG(post_max_size) : 0;
}

static zend_file_handle script;

/* Gives 0 or the errno. */
int shim_open_script(void)
{
	volatile int error = EIO;
	zend_try {
		errno = 0;
		error = php_fopen_primary_script(&script) == SUCCESS ? 0 : errno ? errno : ENOENT;
	} zend_end_try();
	return error;
}

struct text shim_script_name(void)
{
	return text_of_c(name_of_script(&script));
}

/* Gives the exit status. */
int shim_execute(void)
{
	zend_try {
		php_execute_script(&script);
		close_script(&script);
		char *header = shim_options.error_header;
		if (EG(exit_status) == 255 && header && *header && !SG(headers_sent)) {
			sapi_header_op(SAPI_HEADER_REPLACE, &(sapi_header_line){ .line = header, .line_len = strlen(header) });
		}
	} zend_end_try();
	return EG(exit_status);
}

int shim_exit_status(void)
{
	return EG(exit_status);
}

struct text shim_auth_user(void)
{
	return text_of_c(SG(request_info).auth_user);
}

struct outcome shim_outcome(void)
{
	return (struct outcome){ zend_memory_peak_usage(true), SG(sapi_headers).http_response_code, EG(exit_status),
		script_has_used_signals() };
}

struct text shim_last_error(void)
{
	return text_of_c(last_error_message());
}

void shim_request_end(void)
{
	php_request_shutdown(NULL);
	drop_disguise();
	reset_signals_if_used();
	SG(server_context) = NULL;
}
