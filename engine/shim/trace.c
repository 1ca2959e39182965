/* Reads the VM's stack from another thread. It changes meanwhile, so no pointer in it is followed directly. */

#include "shim.h"

struct frame {
	const void *caller;
	/* Where the text is; still to be read with care. */
	struct text class, function, file;
	uint32_t line;
};

#define PEEK(address, target) rs_peek(address, (struct room){ &(target), sizeof(target) })

static bool locate(const zend_string *string, struct text *text)
{
	*text = (struct text){ string ? string->val : NULL, 0 };
	return !string || PEEK(&string->len, text->length);
}

const void *shim_innermost_frame(void)
{
	return *(zend_execute_data *volatile *) &EG(current_execute_data);
}

bool shim_read_frame(const zend_execute_data *address, struct frame *frame)
{
	zend_execute_data data;
	zend_function function;
	*frame = (struct frame){ 0 };
	if (!PEEK(address, data)) {
		return false;
	}
	frame->caller = data.prev_execute_data;
	if (!data.func) {
		return true;
	}
	if (!PEEK(&data.func->common, function.common) || !locate(function.common.function_name, &frame->function)) {
		return false;
	}
	const zend_string *class = NULL;
	if (function.common.scope && (!PEEK(&function.common.scope->name, class) || !locate(class, &frame->class))) {
		return false;
	}
	if (!ZEND_USER_CODE(function.type)) {
		return true;
	}
	return PEEK(&data.func->op_array.filename, function.op_array.filename) && locate(function.op_array.filename, &frame->file)
		&& (!data.opline || PEEK(&data.opline->lineno, frame->line));
}
