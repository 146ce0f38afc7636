// Writes tensors as a dump that numcheck reads. It is C99 and C++, and there is nothing to link.
//
//   numcheck_dump dump;
//   numcheck_open(&dump, "port_dump", "f16");
//   const int64_t shape[] = {tokens, width};
//   numcheck_write(&dump, "blk.0.attn_norm", NUMCHECK_F32, values, 2, shape);
//   numcheck_step(&dump);
//   if (numcheck_close(&dump) != 0) fprintf(stderr, "%s\n", dump.error);
//
// A function returns 0, or -1 with the reason in `error`. After a failure every later call fails,
// so it is enough to check numcheck_close. Only one thread may use a dump at a time.

#ifndef NUMCHECK_DUMP_H
#define NUMCHECK_DUMP_H

#include <errno.h>
#include <inttypes.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define NUMCHECK_MAX_AXES 8
#define NUMCHECK_MAX_PATH 4096

typedef enum numcheck_dtype {  // NOLINT(performance-enum-size): C99 cannot choose the size.
  NUMCHECK_F32,
  NUMCHECK_F16,
  NUMCHECK_BF16,
  NUMCHECK_F64,
  NUMCHECK_E4M3FN,
  NUMCHECK_E5M2,
  NUMCHECK_I8,
  NUMCHECK_I16,
  NUMCHECK_I32,
  NUMCHECK_I64,
  NUMCHECK_U8,
  NUMCHECK_U16,
  NUMCHECK_U32,
  NUMCHECK_U64,
  NUMCHECK_BOOL
} numcheck_dtype;

/// Values in the host's memory. The members after `shape` may be null.
typedef struct numcheck_tensor {
  /// In UTF-8. A name that comes again in a batch is that layer's next call.
  const char* name;
  numcheck_dtype dtype;
  const void* data;
  int axes;
  /// The outermost axis comes first, as in NumPy. ggml's order is the reverse.
  const int64_t* shape;
  /// In bytes, for each axis. Null if the values are contiguous.
  const int64_t* strides;
  /// "input", "output" or "weight".
  const char* role;
  /// The operator, or the type of the layer.
  const char* layer_class;
} numcheck_tensor;

typedef struct numcheck_dump {
  /// Empty until a call fails.
  char error[512];
  // The rest is private.
  FILE* manifest;
  FILE* values;
  int64_t offset;
  int64_t batch;
} numcheck_dump;

/// Starts a dump in `folder`, which is made if need be. One that this header wrote there is
/// replaced. `precision` is the coarsest type that the engine computes in, such as "f16", "bf16",
/// or "int8" or "int4" for quantized weights. With null, numcheck infers it from the values.
static inline int numcheck_open(numcheck_dump* dump, const char* folder, const char* precision);

/// Adds a tensor. It is in the files on return, so a crash of the engine does not lose it.
static inline int numcheck_write_tensor(numcheck_dump* dump, const numcheck_tensor* tensor);

/// The same for contiguous values, with no role or class.
static inline int numcheck_write(numcheck_dump* dump, const char* name, numcheck_dtype dtype,
                                 const void* data, int axes, const int64_t* shape);

/// Starts the next batch, such as a decoding step.
static inline void numcheck_step(numcheck_dump* dump) { ++dump->batch; }

/// Marks the dump as whole, unless a call failed, and closes its files.
static inline int numcheck_close(numcheck_dump* dump);

// The implementation. Names that end in an underscore are private.

typedef struct numcheck_type_ {
  const char* name;
  int64_t size;
} numcheck_type_;

static inline numcheck_type_ numcheck_type_of_(numcheck_dtype dtype) {
  // In the order of numcheck_dtype.
  static const numcheck_type_ types[] = {{"f32", 4},    {"f16", 2},  {"bf16", 2}, {"f64", 8},
                                         {"e4m3fn", 1}, {"e5m2", 1}, {"i8", 1},   {"i16", 2},
                                         {"i32", 4},    {"i64", 8},  {"u8", 1},   {"u16", 2},
                                         {"u32", 4},    {"u64", 8},  {"bool", 1}};
  return types[dtype];
}

/// Keeps the first failure, since the others follow from it.
static inline int numcheck_fail_(numcheck_dump* dump, const char* subject, const char* reason) {
  if (dump->error[0] == '\0')
    snprintf(dump->error, sizeof dump->error, "%.380s: %.120s", subject, reason);
  return -1;
}

static inline int numcheck_flush_(numcheck_dump* dump, FILE* file, const char* name) {
  return fflush(file) != 0 || ferror(file) ? numcheck_fail_(dump, name, strerror(errno)) : 0;
}

/// Writes `, "key": "text"` in JSON, unless the text is null.
static inline void numcheck_put_text_(FILE* file, const char* key, const char* text) {
  if (!text) return;
  fprintf(file, ", \"%s\": \"", key);
  for (; *text != '\0'; ++text) {
    const unsigned char letter = (unsigned char)*text;
    if (letter < ' ' || letter == '"' || letter == '\\') {
      fprintf(file, "\\u%04x", (unsigned)letter);
    } else {
      fputc(letter, file);
    }
  }
  fputc('"', file);
}

/// Makes each folder on the way to the file at `path`. Opening the file shows whether that worked.
static inline void numcheck_make_folders_(char* path) {
  for (char* slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0777);
    *slash = '/';
  }
}

static inline int numcheck_open(numcheck_dump* dump, const char* folder, const char* precision) {
  char manifest[NUMCHECK_MAX_PATH];
  char values[NUMCHECK_MAX_PATH];
  struct stat status;
  memset(dump, 0, sizeof *dump);
  if (!folder || folder[0] == '\0') return numcheck_fail_(dump, "numcheck_open", "give a folder");
  if (snprintf(manifest, sizeof manifest, "%s/numcheck.jsonl", folder) >= NUMCHECK_MAX_PATH ||
      snprintf(values, sizeof values, "%s/numcheck.bin", folder) >= NUMCHECK_MAX_PATH) {
    return numcheck_fail_(dump, folder, "the path is too long");
  }
  if (stat(manifest, &status) == 0 && stat(values, &status) != 0)
    return numcheck_fail_(dump, folder, "it holds another program's dump; choose another folder");
  numcheck_make_folders_(manifest);
  dump->values = fopen(values, "wb");
  if (!dump->values) return numcheck_fail_(dump, values, strerror(errno));
  dump->manifest = fopen(manifest, "wb");
  if (!dump->manifest) {
    numcheck_fail_(dump, manifest, strerror(errno));
    return numcheck_close(dump);
  }
  fputs("{\"numcheck_manifest\": 1, \"end_mark\": true, \"engine\": \"c\"", dump->manifest);
  numcheck_put_text_(dump->manifest, "precision", precision);
  fputs("}\n", dump->manifest);
  return numcheck_flush_(dump, dump->manifest, manifest) == 0 ? 0 : numcheck_close(dump);
}

/// The size of the tensor's values, or -1 if its description is wrong.
static inline int64_t numcheck_bytes_(numcheck_dump* dump, const numcheck_tensor* tensor) {
  const char* name = tensor->name;
  if (!name || name[0] == '\0') return numcheck_fail_(dump, "a tensor", "it has no name");
  if ((unsigned)tensor->dtype > NUMCHECK_BOOL) return numcheck_fail_(dump, name, "unknown dtype");
  if (tensor->axes < 0 || tensor->axes > NUMCHECK_MAX_AXES || (tensor->axes > 0 && !tensor->shape))
    return numcheck_fail_(dump, name, "it needs a shape of at most 8 axes");
  int64_t bytes = numcheck_type_of_(tensor->dtype).size;
  for (int axis = 0; axis < tensor->axes; ++axis) {
    const int64_t extent = tensor->shape[axis];
    if (extent < 0 || (extent > 0 && bytes > INT64_MAX / extent))
      return numcheck_fail_(dump, name, "its shape is negative or too large");
    bytes *= extent;
  }
  return bytes > 0 && !tensor->data ? numcheck_fail_(dump, name, "its data is null") : bytes;
}

/// Writes the values in row-major order. The innermost axes that are contiguous go in one piece.
static inline void numcheck_put_values_(FILE* file, const numcheck_tensor* tensor, int64_t bytes) {
  int64_t piece = numcheck_type_of_(tensor->dtype).size;
  int outer = tensor->axes;
  for (; outer > 0; --outer) {
    const int64_t extent = tensor->shape[outer - 1];
    if (tensor->strides && extent > 1 && tensor->strides[outer - 1] != piece) break;
    piece *= extent;
  }
  for (int64_t number = 0; number * piece < bytes; ++number) {
    int64_t place = 0;
    int64_t rest = number;
    for (int axis = outer - 1; axis >= 0; --axis) {
      place += rest % tensor->shape[axis] * tensor->strides[axis];
      rest /= tensor->shape[axis];
    }
    if (fwrite((const char*)tensor->data + place, (size_t)piece, 1, file) != 1) return;
  }
}

static inline void numcheck_put_line_(const numcheck_dump* dump, const numcheck_tensor* tensor) {
  FILE* file = dump->manifest;
  fprintf(file, "{\"file\": \"numcheck.bin\", \"offset\": %" PRId64 ", \"batch\": %" PRId64,
          dump->offset, dump->batch);
  numcheck_put_text_(file, "name", tensor->name);
  numcheck_put_text_(file, "role", tensor->role);
  numcheck_put_text_(file, "class", tensor->layer_class);
  numcheck_put_text_(file, "dtype", numcheck_type_of_(tensor->dtype).name);
  fputs(", \"shape\": [", file);
  for (int axis = 0; axis < tensor->axes; ++axis)
    fprintf(file, "%s%" PRId64, axis == 0 ? "" : ", ", tensor->shape[axis]);
  fputs("]}\n", file);
}

static inline int numcheck_write_tensor(numcheck_dump* dump, const numcheck_tensor* tensor) {
  if (!dump->manifest) return numcheck_fail_(dump, "numcheck_write", "the dump is not open");
  const int64_t bytes = numcheck_bytes_(dump, tensor);
  if (dump->error[0] != '\0') return -1;
  // The values go first, so that all that is listed is there.
  numcheck_put_values_(dump->values, tensor, bytes);
  if (numcheck_flush_(dump, dump->values, "numcheck.bin") != 0) return -1;
  numcheck_put_line_(dump, tensor);
  dump->offset += bytes;
  return numcheck_flush_(dump, dump->manifest, "numcheck.jsonl");
}

static inline int numcheck_write(numcheck_dump* dump, const char* name, numcheck_dtype dtype,
                                 const void* data, int axes, const int64_t* shape) {
  const numcheck_tensor tensor = {name, dtype, data, axes, shape, NULL, NULL, NULL};
  return numcheck_write_tensor(dump, &tensor);
}

static inline int numcheck_close(numcheck_dump* dump) {
  if (dump->values && fclose(dump->values) != 0)
    numcheck_fail_(dump, "numcheck.bin", strerror(errno));
  if (dump->manifest && dump->error[0] == '\0')
    fputs("{\"numcheck_manifest\": 1, \"end\": true}\n", dump->manifest);
  if (dump->manifest && fclose(dump->manifest) != 0)
    numcheck_fail_(dump, "numcheck.jsonl", strerror(errno));
  dump->manifest = dump->values = NULL;
  return dump->error[0] == '\0' ? 0 : -1;
}

#endif  // NUMCHECK_DUMP_H
