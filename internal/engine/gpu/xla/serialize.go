//go:build xla && cgo

package xla

// go-xla wraps neither of PJRT's two functions for serialized programs. This file calls them, and gives go-xla a copy of
// the plugin's function table in which compiling also accepts a serialized program.

/*
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The parts of PJRT's C ABI that are needed here. Its structs only ever grow at their ends.

typedef struct { size_t size; void *extension; } header;
typedef struct { header h, version_header; int major, minor; void *(*functions[])(void *); } api;
enum { ERROR_DESTROY = 0, CLIENT_COMPILE = 20, EXECUTABLE_SERIALIZE = 49, EXECUTABLE_DESERIALIZE_AND_LOAD = 56 };
enum { MIN_MINOR_VERSION = 98, MIN_FUNCTION_COUNT = 132 }; // go-xla is compiled for version 0.98

typedef struct { header h; void *error; } destroy_args;
typedef struct { header h; char *code; size_t code_size; } program;
typedef struct { header h; void *client; program *program; char *options; size_t options_size; void *loaded; } compile_args;
typedef struct { header h; void *client; char *bytes; size_t size; void *loaded; char *options; size_t options_size; } load_args;
typedef struct { header h; void *executable; char *bytes; size_t size; void *owner; void (*release)(void *); } serialize_args;

#define SERIALIZED_PREFIX "serialized program:"

static const api *plugin;

static void *compile_or_load(void *untyped) {
	compile_args *args = untyped;
	size_t skip = strlen(SERIALIZED_PREFIX);
	if (args->program->code_size < skip || memcmp(args->program->code, SERIALIZED_PREFIX, skip)) {
		return plugin->functions[CLIENT_COMPILE](args);
	}
	load_args load = {{sizeof load}, args->client, args->program->code + skip, args->program->code_size - skip};
	void *error = plugin->functions[EXECUTABLE_DESERIALIZE_AND_LOAD](&load);
	args->loaded = load.loaded;
	return error;
}

// check_table returns NULL, or a message that the caller frees.
static char *check_table(const api *table) {
	if (!table) return strdup("GetPjrtApi returns NULL");
	long function_count = ((long)table->h.size - (long)sizeof *table) / (long)sizeof table->functions[0];
	if (table->major == 0 && table->minor >= MIN_MINOR_VERSION && function_count >= MIN_FUNCTION_COUNT) return NULL;
	char message[128];
	snprintf(message, sizeof message, "its PJRT version is %d.%d, with %ld functions; expected 0.%d or a later 0.x, with at least %d",
		table->major, table->minor, function_count, MIN_MINOR_VERSION, MIN_FUNCTION_COUNT);
	return strdup(message);
}

static api *load_table(const char *path, char **error) {
	void *library = dlopen(path, RTLD_LAZY);
	const api *(*get_table)(void) = library ? dlsym(library, "GetPjrtApi") : NULL;
	if (!get_table) {
		*error = strdup(dlerror());
		return NULL;
	}
	plugin = get_table();
	if ((*error = check_table(plugin))) return NULL;
	api *table = memcpy(malloc(plugin->h.size), plugin, plugin->h.size);
	table->functions[CLIENT_COMPILE] = compile_or_load;
	return table;
}

static int serialize(void *executable, serialize_args *args) {
	*args = (serialize_args){{sizeof *args}, executable};
	destroy_args destroy = {{sizeof destroy}, plugin->functions[EXECUTABLE_SERIALIZE](args)};
	if (destroy.error) plugin->functions[ERROR_DESTROY](&destroy);
	return !destroy.error;
}

static void release_serialized(serialize_args *args) { args->release(args->owner); }
*/
import "C"

import (
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/gomlx/go-xla/pkg/pjrt"
)

// loadPlugin loads the process's one plugin.
func loadPlugin(path string) (*pjrt.Plugin, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	var message *C.char
	table := C.load_table(cPath, &message)
	if table == nil {
		defer C.free(unsafe.Pointer(message))
		return nil, errors.New(C.GoString(message))
	}
	const name = "cuda"
	if err := pjrt.RegisterPreloadedPlugin(name, uintptr(unsafe.Pointer(table))); err != nil {
		return nil, err
	}
	return pjrt.GetPlugin(name)
}

func (c client) Load(serialized []byte) (Program, error) {
	return c.Compile(C.SERIALIZED_PREFIX + string(serialized))
}

func (p program) Serialize() ([]byte, error) {
	defer runtime.KeepAlive(p.pjrt)
	executable := reflect.ValueOf(p.pjrt)
	for _, field := range []string{"executable", "wrapper", "c"} {
		executable = executable.Elem().FieldByName(field)
	}
	var args C.serialize_args
	if C.serialize(executable.UnsafePointer(), &args) == 0 {
		return nil, errors.New("the plugin cannot serialize the program")
	}
	defer C.release_serialized(&args)
	return bytes.Clone(unsafe.Slice((*byte)(unsafe.Pointer(args.bytes)), args.size)), nil
}
