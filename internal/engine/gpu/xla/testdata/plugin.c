// A stub of a PJRT plugin, which loads and fails to create a client. Environment variables set its version and size.

#include <stdlib.h>
#include <string.h>

static int get_setting(const char *name, int default_value) { return getenv(name) ? atoi(getenv(name)) : default_value; }

typedef struct { size_t size; void *extension, *error; const char *message; size_t message_size; } message_args;

static void *succeed(void *args) { return NULL; }
static void *fail(void *args) { return "stub failure"; }

static void *get_message(void *untyped) {
	message_args *args = untyped;
	args->message = args->error;
	args->message_size = strlen(args->message);
	return NULL;
}

static struct { size_t size, unused[3]; int major, minor; void *(*functions[132])(void *); } api;
enum { ERROR_MESSAGE = 1, CLIENT_CREATE = 10 };

void *GetPjrtApi(void) {
	int function_count = get_setting("STUB_FUNCTION_COUNT", 132);
	if (function_count < 0) return NULL;
	api.size = (char *)&api.functions[function_count] - (char *)&api;
	api.major = get_setting("STUB_API_MAJOR", 0);
	api.minor = get_setting("STUB_API_MINOR", 98);
	for (int i = 0; i < function_count; i++) api.functions[i] = i == ERROR_MESSAGE ? get_message : i == CLIENT_CREATE ? fail : succeed;
	return &api;
}
