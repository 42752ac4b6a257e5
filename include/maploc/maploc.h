/* libmaploc: load PyTorch checkpoints from C and C++, with all of torch.load's map_location.
 *
 * The headers are the API reference. Parts 1 to 3 of this one are all that most programs need.
 *
 *   1. Devices, tensors, errors    4. Values                   7. The engine's own memory
 *   2. map_location                5. Open, plan, carry out    8. Options
 *   3. Load                        6. Policies                 9. After the load
 *
 * It includes the headers for what fewer programs need:
 *
 *   background.h   start a load, and use tensors while others are on their way
 *   check.h        compare with an expected model; find and rewrite the devices in a model
 *   config.h       read the config.json beside a checkpoint
 *   cursor.h       read tensors of any size through a small window of memory
 *   layout.h       join, split, transpose, shard and dequantize while loading
 *   proof.h        verify all of a file's checksums
 *   report.h       warnings, and the findings of checks
 *   storage.h      a tensor's storage; keep it after the close, or lend it through DLPack
 *   store.h        read from an object store, an archive or any other place of your own
 *   workspace.h    keep threads and page-locked memory from one load to the next
 *   write.h        convert and save checkpoints
 *
 * It does not include remote.h (URLs, a library of its own), object.h (for bindings to other
 * languages) or maploc.hpp (C++).
 *
 * Words. A storage is PyTorch's: the run of elements that one or more tensors are views of. Tensors
 * that share one are tied. Its tag is the device that it was saved on, such as "cuda:0". A record
 * is the run of bytes in a file that holds a storage, or another entry of an archive.
 *
 * What holds everywhere:
 * - A function that can fail takes `maploc_error *error` last, and returns NULL or a status other
 *   than MAPLOC_OK. `error` may be NULL. A failed call frees what it took and changes nothing.
 *   The calls that build a policy keep their error in it instead: see part 6.
 * - `const maploc_options *` may be NULL for the defaults.
 * - A function that frees does nothing with NULL. One that looks up gives NULL, 0 or false for NULL
 *   and for a position out of range.
 * - What a function returns by const pointer belongs to the library. What it returns by plain
 *   pointer is the caller's, to end with that type's close or free function.
 * - Arguments are needed only during the call, unless their comment says otherwise.
 * - Threads may share any object for calls that take it as const.
 * - A callback must return: no longjmp and no exception through the library.
 * - The library never prints, exits or installs a signal handler. It leaves no thread running when
 *   a call returns, but for those of a workspace or of a load in the background.
 * - It needs no initialisation and has no global settings. Its only global state is what makes fork
 *   safe: a fork waits while another thread reads the directory of a zip file.
 * - A child of fork may use and free what no other thread was using, and load to the CPU. CUDA does
 *   not work in it once the parent has made any CUDA call, counting GPUs too: fork first.
 * - Structs marked "library-owned" gain fields at their end: use them by pointer only. Structs
 *   that start with `size` gain fields too: zero them, then set `size` to their sizeof. All others
 *   are fixed. Enums gain values.
 */
#ifndef MAPLOC_MAPLOC_H
#define MAPLOC_MAPLOC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAPLOC_VERSION_MAJOR 1
#define MAPLOC_VERSION_MINOR 1
#define MAPLOC_VERSION_PATCH 0

#if defined(__GNUC__)
#define MAPLOC_API __attribute__((visibility("default")))
#else
#define MAPLOC_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is linked, such as "1.1.0". */
MAPLOC_API const char *maploc_version(void);

/* ==== 1. Devices, tensors, errors ============================================================ */

typedef enum maploc_device_type {
    MAPLOC_DEVICE_UNSET = 0,
    MAPLOC_DEVICE_CPU = 1,
    MAPLOC_DEVICE_CUDA = 2,
    MAPLOC_DEVICE_META = 3 /* shapes without data: nothing is read or allocated */
} maploc_device_type;

/* As a GPU's index: the calling thread's current CUDA device, PyTorch's plain "cuda". */
#define MAPLOC_CURRENT_GPU (-1)

typedef struct maploc_device {
    maploc_device_type type;
    int32_t index; /* 0 unless the type is CUDA */
} maploc_device;

MAPLOC_API maploc_device maploc_cpu(void);
MAPLOC_API maploc_device maploc_cuda(int index);
MAPLOC_API maploc_device maploc_meta(void);

/* Asks no GPU, so MAPLOC_CURRENT_GPU equals only itself. */
MAPLOC_API bool maploc_device_equal(maploc_device a, maploc_device b);

typedef enum maploc_status {
    MAPLOC_OK = 0,
    MAPLOC_ERROR_ARGUMENT = 1,       /* the call, a device string or a policy is malformed */
    MAPLOC_ERROR_IO = 2,             /* the system refused to open, read or write */
    MAPLOC_ERROR_NOT_CHECKPOINT = 3, /* the file is something else; the message says what */
    MAPLOC_ERROR_CORRUPT = 4,        /* truncated or inconsistent */
    MAPLOC_ERROR_CHECKSUM = 5,       /* bytes differ from their CRC-32 */
    MAPLOC_ERROR_UNSUPPORTED = 6,    /* valid, but the library cannot do it faithfully */
    MAPLOC_ERROR_LIMIT = 7,          /* past one of the limits in maploc_options */
    MAPLOC_ERROR_NO_DEVICE = 8,      /* a tensor would go to a device that is not there */
    MAPLOC_ERROR_OUT_OF_MEMORY = 9,  /* an allocation failed, or a plan is past a budget */
    MAPLOC_ERROR_DEVICE = 10,        /* the CUDA runtime reported a fault */
    MAPLOC_ERROR_NOT_FOUND = 11,     /* a name or pattern matches nothing */
    MAPLOC_ERROR_MISMATCH = 12,      /* a rule, binding or input does not fit its tensor */
    MAPLOC_ERROR_SPREAD = 13,        /* one device was asked for, and there are several */
    MAPLOC_ERROR_CANCELLED = 14      /* for callbacks to return */
} maploc_status;

/* Output only. A call that succeeds sets `code` to MAPLOC_OK and empties the message. */
typedef struct maploc_error {
    maploc_status code;
    int system_error;     /* errno, or the cudaError_t where `device` is a GPU; else 0 */
    maploc_device device; /* the device at fault; else unset */
    int64_t position;     /* the byte at fault in the file or the record named; else -1 */
    char message[2048];   /* file, cause and way out: UTF-8 without control characters */
} maploc_error;

/* A constant word for the code, such as "checksum". */
MAPLOC_API const char *maploc_status_name(maploc_status status);

/* Returned by value, so that `maploc_device_name(d).text` can stand in a printf. */
typedef struct maploc_device_text {
    char text[24];
} maploc_device_text;

/* "cpu", "cuda:1", "cuda", "meta"; "" for an unset device. */
MAPLOC_API maploc_device_text maploc_device_name(maploc_device device);

/* Reads those names as strictly as PyTorch does. "cpu:0" means "cpu". */
MAPLOC_API maploc_status maploc_device_parse(const char *text, maploc_device *device,
                                             maploc_error *error);

/* 0 without a GPU, a driver or CUDA support. Creates no context. */
MAPLOC_API int maploc_cuda_device_count(void);

/* The calling thread's current GPU, or -1 where there is none. Creates no context. */
MAPLOC_API int maploc_cuda_current_device(void);

/* Writes the make of a device into `text`, cut to `capacity`. Creates no context. For a GPU that
 * is not there, the error says why. */
MAPLOC_API maploc_status maploc_device_describe(maploc_device device, char *text, size_t capacity,
                                                maploc_error *error);

/* Either output may be NULL. Asking a GPU creates a context on it. */
MAPLOC_API maploc_status maploc_device_memory(maploc_device device, uint64_t *free_bytes,
                                              uint64_t *total_bytes, maploc_error *error);

typedef enum maploc_dtype {
    MAPLOC_DTYPE_UNSET = 0,
    MAPLOC_FLOAT32 = 1,
    MAPLOC_FLOAT64 = 2,
    MAPLOC_FLOAT16 = 3,
    MAPLOC_BFLOAT16 = 4,
    MAPLOC_INT8 = 5,
    MAPLOC_INT16 = 6,
    MAPLOC_INT32 = 7,
    MAPLOC_INT64 = 8,
    MAPLOC_UINT8 = 9,
    MAPLOC_UINT16 = 10,
    MAPLOC_UINT32 = 11,
    MAPLOC_UINT64 = 12,
    MAPLOC_BOOL = 13,
    MAPLOC_COMPLEX32 = 14,
    MAPLOC_COMPLEX64 = 15,
    MAPLOC_COMPLEX128 = 16,
    MAPLOC_FLOAT8_E4M3FN = 17,
    MAPLOC_FLOAT8_E4M3FNUZ = 18,
    MAPLOC_FLOAT8_E5M2 = 19,
    MAPLOC_FLOAT8_E5M2FNUZ = 20,
    MAPLOC_FLOAT8_E8M0FNU = 21,
    MAPLOC_FLOAT4_E2M1FN_X2 = 22, /* an element is a byte that holds two numbers */
    MAPLOC_QINT8 = 23,
    MAPLOC_QUINT8 = 24,
    MAPLOC_QINT32 = 25,
    MAPLOC_QUINT4X2 = 26, /* the shape counts numbers, two to a byte */
    MAPLOC_QUINT2X4 = 27, /* the shape counts numbers, four to a byte */
    MAPLOC_BITS8 = 28,
    MAPLOC_BITS16 = 29,
    MAPLOC_BITS1X8 = 30,
    MAPLOC_BITS2X4 = 31,
    MAPLOC_BITS4X2 = 32,
    MAPLOC_BCOMPLEX32 = 33,
    MAPLOC_FLOAT8_E5M3FNU = 34
} maploc_dtype;

/* PyTorch's name without "torch."; "" for a value that is no dtype. */
MAPLOC_API const char *maploc_dtype_name(maploc_dtype dtype);

/* Takes those names, with or without "torch.", and PyTorch's aliases such as "half"; and "fp16",
 * "bf16", "fp32" and "fp64". Gives MAPLOC_DTYPE_UNSET for anything else. */
MAPLOC_API maploc_dtype maploc_dtype_parse(const char *name);

/* Bytes per element; 0 for a value that is no dtype. */
MAPLOC_API size_t maploc_dtype_size(maploc_dtype dtype);

typedef struct maploc_tensor maploc_tensor;

/* real value = (integer - zero point) * scale. Library-owned. */
typedef struct maploc_quantization {
    int32_t axis;       /* the channel dimension, or -1 where one scale serves the tensor */
    double scale;       /* when axis is -1 */
    int64_t zero_point; /* when axis is -1 */
    const maploc_tensor *scales;      /* per channel, on the tensor's device; else NULL */
    const maploc_tensor *zero_points; /* likewise */
} maploc_quantization;

/* Library-owned, and valid as long as the index, plan or checkpoint that gave it. */
struct maploc_tensor {
    const char *name;   /* its path from the root, joined with "."; UTF-8 */
    size_t name_length; /* in bytes: a Python string may hold NUL */

    /* The first element, on `device`, in native byte order. The caller may write to it, unless it
     * lies in read-only memory given to maploc_open_memory. NULL in an index or a plan, on meta,
     * and where numel is 0. Its storage starts on a multiple of 64 bytes on the host and of 256 on
     * a GPU; a mapped or bound one, of its element size. */
    void *data;
    maploc_dtype dtype;
    maploc_device device; /* unset in an index; never MAPLOC_CURRENT_GPU */

    bool contiguous; /* row-major without gaps */
    bool verified;   /* the record that it came from matched its CRC-32 */
    bool mapped;     /* `data` points into the mapped file, or the memory that was opened */

    size_t ndim; /* 0 for a scalar */
    const int64_t *shape;
    const int64_t *stride; /* in elements, never negative */
    int64_t offset;        /* elements from the start of its storage to `data` */
    size_t numel;          /* the product of the shape */
    size_t nbytes;         /* of its values in row-major order; a view may span more or fewer */
    size_t storage;        /* equal for tensors that share one */

    const char *saved;       /* the device tag in the file, such as "cuda:0" or "mps:0" */
    const char *saved_name;  /* the name before a policy renamed it */
    const char *layer_class; /* of the module that holds it, with its package; NULL if unrecorded */
    const maploc_quantization *quantization; /* NULL unless the dtype is quantized */

    const char *rule;            /* in words, what chose its device; NULL in an index */
    const char *fallback_reason; /* why it went to the fallback device; else NULL */
    const char *unmapped_reason; /* why it is a copy although mmap was asked for; else NULL */

    void *internal; /* the library's own */

    /* The saved names of the tensors that it is read from: several after a layout's join, stack or
     * dequantize. None in an index. */
    const char *const *sources;
    size_t source_count;
};

/* ==== 2. map_location ======================================================================== */

/* A map_location chooses each storage's device, in any of the forms that torch.load takes. */

/* What a callback decides on. Library-owned, and valid during that call. */
typedef struct maploc_storage {
    size_t id;         /* counts storages in order of first appearance in the file */
    const char *saved; /* the device tag in the file */
    size_t nbytes;     /* as saved */
    size_t element_size;
    size_t element_count;
    maploc_dtype dtype;
    size_t tensor_count;
    const maploc_tensor *const *tensors; /* those on it, after renames, slices and casts */
} maploc_storage;

/* A callback's answer. Library-owned; it arrives zeroed. */
typedef struct maploc_placement {
    maploc_device device; /* left unset, like Python's None: the saved tag */
    bool skip;            /* leave out its tensors, even placed ones; bound ones still load */
} maploc_placement;

/* Called once per storage, in order of first appearance, on the calling thread, before any weight
 * is read; not for one that was saved on meta, or of which a policy keeps no tensor. Any status but
 * MAPLOC_OK stops the load and becomes the error's code. */
typedef maploc_status (*maploc_map_fn)(const maploc_storage *storage, maploc_placement *to,
                                       void *user);

/* Inside a callback, with the pointer that it was given: the bytes that earlier storages of this
 * plan take on `device`, after slices and casts and with alignment. Mapped and bound tensors take
 * none. Whole allocations are rounded later, so maploc_plan_bytes can be more. */
MAPLOC_API uint64_t maploc_planned_bytes(const maploc_storage *storage, maploc_device device);

/* `from` is a saved tag and matches exactly: "cuda" is not "cuda:0". "cuda:*" takes every index
 * that no exact key takes. As `to`, "cuda:*" folds the saved index onto the GPUs present. */
typedef struct maploc_map_entry {
    const char *from;
    const char *to;
} maploc_map_entry;

typedef enum maploc_map_kind {
    MAPLOC_MAP_NONE = 0,
    MAPLOC_MAP_STRING = 1,
    MAPLOC_MAP_DEVICE = 2,
    MAPLOC_MAP_DICT = 3,
    MAPLOC_MAP_CALLBACK = 4
} maploc_map_kind;

/* Made by the five functions below. It borrows what they are given. */
typedef struct maploc_map {
    maploc_map_kind kind;
    maploc_device device;
    const char *string;
    const maploc_map_entry *entries;
    size_t count;
    maploc_map_fn callback;
    void *user;
} maploc_map;

/* Each storage goes to its saved tag, unless the policy has a map_location. */
MAPLOC_API maploc_map maploc_map_none(void);

/* A device such as "cuda:1"; a dict written as "cuda:0=cuda:1,cuda:1=cuda:0"; or "auto" (fill the
 * GPUs in order, then the CPU), "balanced" (even them out) or "round-robin". */
MAPLOC_API maploc_map maploc_map_string(const char *text);

MAPLOC_API maploc_map maploc_map_device(maploc_device device);

/* A saved tag is looked up once, so a swap works. One that is not listed stays as saved. */
MAPLOC_API maploc_map maploc_map_dict(const maploc_map_entry *entries, size_t count);

MAPLOC_API maploc_map maploc_map_callback(maploc_map_fn callback, void *user);

/* ==== 3. Load ================================================================================ */

typedef struct maploc_checkpoint maploc_checkpoint;
typedef struct maploc_options maploc_options;
typedef struct maploc_workspace maploc_workspace; /* see workspace.h */
typedef struct maploc_report maploc_report;       /* see report.h */

/* Loads a checkpoint of any supported format. `path` is a file, the JSON index of a checkpoint in
 * shards, or a folder. On return all data is on its devices, and the thread's current CUDA device
 * is as it was. The caller frees the result with maploc_close. */
MAPLOC_API maploc_checkpoint *maploc_load(const char *path, maploc_map map,
                                          const maploc_options *options, maploc_error *error);

/* Frees the tensors and values. Work of the caller's that uses them must have ended. */
MAPLOC_API void maploc_close(maploc_checkpoint *model);

/* The first tensor of that name, or NULL. */
MAPLOC_API const maploc_tensor *maploc_find(const maploc_checkpoint *model, const char *name);

/* Tensors stand in the order of the file. One that is reached by two paths stands twice. */
MAPLOC_API size_t maploc_tensor_count(const maploc_checkpoint *model);
MAPLOC_API const maploc_tensor *maploc_tensor_at(const maploc_checkpoint *model, size_t position);

/* Copies a loaded tensor's values from any device into host memory, in row-major order.
 * `capacity` is at least its nbytes. Work of the caller's that writes the tensor must have ended.
 */
MAPLOC_API maploc_status maploc_copy_to_host(const maploc_tensor *tensor, void *buffer,
                                             size_t capacity, maploc_error *error);

/* ==== 4. Values: all that is not a tensor ==================================================== */

/* A node of the saved object. Immutable, on the host, and valid as long as the index or the
 * checkpoint that gave it. Values may be shared and may form cycles, as in Python. */
typedef struct maploc_value maploc_value;

typedef enum maploc_value_type {
    MAPLOC_VALUE_ABSENT = 0, /* the type of NULL */
    MAPLOC_VALUE_NONE = 1,
    MAPLOC_VALUE_BOOL = 2,
    MAPLOC_VALUE_INT = 3,
    MAPLOC_VALUE_BIG_INT = 4, /* past int64_t. Text: its decimal digits */
    MAPLOC_VALUE_FLOAT = 5,
    MAPLOC_VALUE_COMPLEX = 6, /* children: the real and the imaginary part */
    MAPLOC_VALUE_STRING = 7,  /* text: UTF-8 */
    MAPLOC_VALUE_BYTES = 8,   /* text: the bytes */
    MAPLOC_VALUE_LIST = 9,
    MAPLOC_VALUE_TUPLE = 10,
    MAPLOC_VALUE_SET = 11,
    MAPLOC_VALUE_DICT = 12,   /* children with keys */
    MAPLOC_VALUE_OBJECT = 13, /* text: its class. Children with keys: attributes and items */
    MAPLOC_VALUE_CLASS = 14,  /* text: a class or function by name, never imported */
    MAPLOC_VALUE_DEVICE = 15, /* text: such as "cuda:0" */
    MAPLOC_VALUE_DTYPE = 16,  /* text: such as "float16" */
    MAPLOC_VALUE_ARRAY = 17,  /* a NumPy array of numbers: see maploc_value_array */
    MAPLOC_VALUE_TENSOR = 18  /* text: its first saved name */
} maploc_value_type;

/* The value at a path such as "optimizer.param_groups.0.lr", spelt as tensor names are and as in
 * the file, whatever a policy renames. "" is the root. NULL where there is none. */
MAPLOC_API const maploc_value *maploc_get(const maploc_checkpoint *model, const char *path);

/* What the container says of itself: safetensors' or a shard index's metadata. A dict, or NULL. */
MAPLOC_API const maploc_value *maploc_metadata(const maploc_checkpoint *model);

MAPLOC_API maploc_value_type maploc_value_type_of(const maploc_value *value);

/* False, with the output untouched, for another type. NumPy scalars count as plain numbers, and
 * maploc_value_float takes integers too. */
MAPLOC_API bool maploc_value_bool(const maploc_value *value, bool *result);
MAPLOC_API bool maploc_value_int(const maploc_value *value, int64_t *result);
MAPLOC_API bool maploc_value_float(const maploc_value *value, double *result);

/* The text of the types that have one, ended by NUL; else NULL. `length` may be NULL. */
MAPLOC_API const char *maploc_value_text(const maploc_value *value, size_t *length);

/* Children by position, their keys where they have any, and a path below this value. */
MAPLOC_API size_t maploc_value_count(const maploc_value *value);
MAPLOC_API const maploc_value *maploc_value_at(const maploc_value *value, size_t position);
MAPLOC_API const maploc_value *maploc_value_key(const maploc_value *value, size_t position);
MAPLOC_API const maploc_value *maploc_value_find(const maploc_value *value, const char *path);

/* A NumPy array as a nameless host tensor that must not be written to; NULL for another type. */
MAPLOC_API const maploc_tensor *maploc_value_array(const maploc_value *value);

/* ==== 5. Open, plan, carry out: the three steps of maploc_load =============================== */

/* What a checkpoint holds, read without its weights. Immutable. It keeps its files open, so
 * renaming another version over them, or deleting them, does not reach it, unless they are too many
 * for `ulimit -n`. Once one has been written to, loads, checks and remaps fail with
 * MAPLOC_ERROR_CORRUPT and the system_error ESTALE. */
typedef struct maploc_index maploc_index;

/* Takes the paths that maploc_load does. The caller frees the result of each way to open with
 * maploc_index_close. Of the options, only `verify` and the limits apply. */
MAPLOC_API maploc_index *maploc_open(const char *path, const maploc_options *options,
                                     maploc_error *error);

/* The descriptor stays the caller's, who may close it at once. A file is taken whole, whatever
 * the descriptor's position, which is left alone. A pipe is read to its end, into memory. */
MAPLOC_API maploc_index *maploc_open_fd(int descriptor, const maploc_options *options,
                                        maploc_error *error);

/* Borrows the memory until the index and its plans are freed. Tensors are copies, unless they are
 * planned with the mmap option: then they point into the memory, which must outlive them. */
MAPLOC_API maploc_index *maploc_open_memory(const void *data, size_t nbytes,
                                            const maploc_options *options, maploc_error *error);

/* Reads up to `nbytes` at `offset`. Returns the count, 0 at the end, or minus an errno. Called
 * from several threads at once, unless the threads option is 1. */
typedef int64_t (*maploc_read_fn)(void *buffer, size_t nbytes, uint64_t offset, void *user);

/* A checkpoint of one file, in anything that reads by position. For shards and folders, and for
 * errors in your own words, see maploc/store.h. */
typedef struct maploc_reader {
    size_t size;      /* sizeof(maploc_reader) */
    const char *name; /* for messages; may be NULL */
    uint64_t nbytes;  /* the checkpoint's length */
    maploc_read_fn read;
    void (*close)(void *user); /* may be NULL. Called once after the last read, if open fails too */
    void *user;
} maploc_reader;

/* Copies the struct; `user` must last until `close`. Where its `size` is refused, nothing of it is
 * called. */
MAPLOC_API maploc_index *maploc_open_reader(const maploc_reader *reader,
                                            const maploc_options *options, maploc_error *error);

/* Its plans and checkpoints stay valid. The files close when its plans are freed too. */
MAPLOC_API void maploc_index_close(maploc_index *index);

/* "zip", "legacy", "tar", "pickle", "pt2", "torchscript", "model.json", "safetensors", "shards",
 * "distributed" or "ranks": see docs/formats.md. Later versions may add names. */
MAPLOC_API const char *maploc_index_format(const maploc_index *index);

/* As for a checkpoint, but the tensors are as saved and have no data. */
MAPLOC_API size_t maploc_index_tensor_count(const maploc_index *index);
MAPLOC_API const maploc_tensor *maploc_index_tensor_at(const maploc_index *index, size_t position);
MAPLOC_API const maploc_tensor *maploc_index_find(const maploc_index *index, const char *name);
MAPLOC_API const maploc_value *maploc_index_get(const maploc_index *index, const char *path);
MAPLOC_API const maploc_value *maploc_index_metadata(const maploc_index *index);

/* Where each tensor will go. Immutable. */
typedef struct maploc_plan maploc_plan;

/* Decides each tensor's name, shape, dtype and device, without reading or allocating a weight. The
 * plan keeps a copy of the options for maploc_carry_out, so their callbacks, stream, workspace and
 * bound memory must last until then; the map, the policy and the machine need not. */
MAPLOC_API maploc_plan *maploc_plan_new(const maploc_index *index, maploc_map map,
                                        const maploc_options *options, maploc_error *error);
MAPLOC_API void maploc_plan_free(maploc_plan *plan);

/* The tensors as they will be, without data. */
MAPLOC_API size_t maploc_plan_tensor_count(const maploc_plan *plan);
MAPLOC_API const maploc_tensor *maploc_plan_tensor_at(const maploc_plan *plan, size_t position);
MAPLOC_API const maploc_tensor *maploc_plan_find(const maploc_plan *plan, const char *name);

/* The devices that get a tensor, and the bytes that will be asked of each one's allocator,
 * alignment included. Mapped and bound tensors ask for none. Name a GPU by its index. */
MAPLOC_API size_t maploc_plan_device_count(const maploc_plan *plan);
MAPLOC_API maploc_device maploc_plan_device_at(const maploc_plan *plan, size_t position);
MAPLOC_API uint64_t maploc_plan_bytes(const maploc_plan *plan, maploc_device device);

/* Allocates everything, then reads. The checkpoint outlives the plan and the index. A plan can
 * be carried out any number of times. A fallback can change the checkpoint's devices, but never
 * the plan's. */
MAPLOC_API maploc_checkpoint *maploc_carry_out(const maploc_plan *plan, maploc_error *error);

/* Plans and carries out in one call. */
MAPLOC_API maploc_checkpoint *maploc_load_index(const maploc_index *index, maploc_map map,
                                                const maploc_options *options, maploc_error *error);

/* ==== 6. Policies: placement beyond map_location ============================================= */

/* A policy is a set of rules, for maploc_options.policy. They apply in the order root, rename,
 * layout (see maploc/layout.h), only and exclude, range, slice, contiguous, cast, map_location,
 * place, bind, fallback, so patterns speak of the names after renaming.
 *
 * A pattern is a dotted prefix: "layer1" takes "layer1.0.weight" but not "layer10.weight", and ""
 * takes all. "*" stands for any text. "class:Embedding" takes the tensors of such layers, where the
 * file records classes. Among rules of one kind a name pattern beats a class pattern, then the
 * longest wins ("*" not counted), then the later. A rule that matches no tensor fails the plan with
 * MAPLOC_ERROR_NOT_FOUND. `flags` is 0 or MAPLOC_OPTIONAL.
 *
 * A policy remembers the first call on it that failed, and planning with it fails with that
 * error. So a run of calls needs no check after each. */
typedef struct maploc_policy maploc_policy;

/* A flag of a rule: matching no tensor is no error. */
#define MAPLOC_OPTIONAL 1u

/* NULL when out of memory. The caller frees it. */
MAPLOC_API maploc_policy *maploc_policy_new(void);
MAPLOC_API void maploc_policy_free(maploc_policy *policy);

/* The first failure so far, or MAPLOC_OK. */
MAPLOC_API maploc_status maploc_policy_status(const maploc_policy *policy, maploc_error *error);

/* Adds the rules of a JSON policy or an Accelerate device_map, from a file or from text. */
MAPLOC_API maploc_status maploc_policy_read_file(maploc_policy *policy, const char *path);
MAPLOC_API maploc_status maploc_policy_read_json(maploc_policy *policy, const char *json,
                                                 size_t length);

/* What maploc_map_string takes. It serves when the load is given maploc_map_none(). */
MAPLOC_API maploc_status maploc_policy_map_location(maploc_policy *policy, const char *text);

/* Tensors that share a storage and go to one device stay tied; else each device gets a copy. */
MAPLOC_API maploc_status maploc_policy_place(maploc_policy *policy, const char *pattern,
                                             maploc_device device, unsigned flags);

/* To float64, float32, float16 or bfloat16, from those and the float8 kinds, rounding as
 * Tensor.to does. Other tensors stay as they are. */
MAPLOC_API maploc_status maploc_policy_cast(maploc_policy *policy, const char *pattern,
                                            maploc_dtype dtype, unsigned flags);

/* With any such rule, only the tensors that one matches are loaded, and only their bytes read. */
MAPLOC_API maploc_status maploc_policy_only(maploc_policy *policy, const char *pattern,
                                            unsigned flags);

/* Leaves tensors out, also ones that an only rule takes. */
MAPLOC_API maploc_status maploc_policy_exclude(maploc_policy *policy, const char *pattern,
                                               unsigned flags);

/* Keeps the tensors below a path such as "state_dict", and takes that and its dot off their names.
 * A later call replaces an earlier, and "" is the whole file. */
MAPLOC_API maploc_status maploc_policy_root(maploc_policy *policy, const char *path);

/* Replaces plain text at the start of names; "" as `to` strips it. Renames apply one after the
 * other. Two names that become one are an error. */
MAPLOC_API maploc_status maploc_policy_rename(maploc_policy *policy, const char *from,
                                              const char *to, unsigned flags);

/* Tensors that are not row-major become row-major copies. */
MAPLOC_API maploc_status maploc_policy_contiguous(maploc_policy *policy, const char *pattern,
                                                  unsigned flags);

/* Loads tensor.narrow(dim, start, length), row-major. A negative `dim` counts from the end.
 * Ranges with the same pattern add up: along one dimension they are joined in the order given. */
MAPLOC_API maploc_status maploc_policy_range(maploc_policy *policy, const char *pattern, int dim,
                                             int64_t start, int64_t length, unsigned flags);

/* Loads torch.chunk(tensor, world, dim)[rank], row-major. A rank left over gets an empty tensor. */
MAPLOC_API maploc_status maploc_policy_slice(maploc_policy *policy, const char *pattern, int dim,
                                             unsigned flags);
MAPLOC_API maploc_status maploc_policy_rank(maploc_policy *policy, int rank, int world);

/* A budget: the most that maploc_plan_bytes may be for a device. "auto", "balanced", "round-robin"
 * and a fallback keep within it; a plan that is still past it fails before any allocation. It caps
 * only its own device, and 0 leaves a GPU out. */
MAPLOC_API maploc_status maploc_policy_max_memory(maploc_policy *policy, maploc_device device,
                                                  uint64_t nbytes);

/* Where tensors go when their device is absent or full, also when it turns out full only as
 * memory is allocated. Each such tensor has a fallback_reason. Bound tensors never fall back. */
MAPLOC_API maploc_status maploc_policy_fallback(maploc_policy *policy, maploc_device device);

/* Reads a size as policy files spell it: "4096", "512MB", "1.5GiB". */
MAPLOC_API maploc_status maploc_size_parse(const char *text, uint64_t *nbytes, maploc_error *error);

/* Made-up devices for maploc_options.machine, to try a policy on hardware that is not here.
 * Planning then makes no CUDA call. */
typedef struct maploc_machine {
    size_t size; /* sizeof(maploc_machine) */
    int32_t gpu_count;
    int32_t current_gpu;
    const uint64_t *gpu_bytes; /* what a plan may use of each GPU */
} maploc_machine;

/* ==== 7. The engine's own memory ============================================================= */

/* The caller's memory for one tensor, which arrives in row-major order. */
typedef struct maploc_binding {
    size_t size;          /* sizeof(maploc_binding) */
    void *data;           /* on a multiple of the element size */
    size_t capacity;      /* bytes from `data` on that may be written */
    maploc_device device; /* where `data` is; unset means the CPU */
    maploc_dtype dtype;   /* a floating tensor is cast to it; unset takes the tensor's */
    size_t row_pitch;     /* bytes from one run of the last dimension to the next; 0: no gaps */

    /* The shape that the tensor must have after all rules; -1 takes any length. With NULL any shape
     * that fits is taken, so a smaller tensor fills a part of the memory. */
    const int64_t *shape;
    size_t ndim;
} maploc_binding;

/* Loads the tensor of exactly this name there, whatever the map and other rules say of its device.
 * The struct and its shape are copied; the memory stays the caller's, and must last while the
 * tensor is used. Only its elements are written, and none before every binding is checked. After a
 * load that fails later the contents are undefined, and no copy is in flight. */
MAPLOC_API maploc_status maploc_policy_bind(maploc_policy *policy, const char *name,
                                            const maploc_binding *binding, unsigned flags);

/* Gives `nbytes` (never 0) on `device`, on a multiple of `alignment`, or NULL. Called on the
 * calling thread before any read. One allocation may hold many tensors. */
typedef void *(*maploc_allocate_fn)(maploc_device device, size_t nbytes, size_t alignment,
                                    void *user);

/* Takes an allocation back, on the thread that closes or moves its last tensor, or ends its last
 * loan (see storage.h). */
typedef void (*maploc_release_fn)(maploc_device device, void *data, size_t nbytes, void *user);

/* ==== 8. Options ============================================================================= */

typedef enum maploc_verify {
    MAPLOC_VERIFY_WHOLE = 0, /* verify each record that has a CRC-32 and is read whole */
    MAPLOC_VERIFY_OFF = 1,
    MAPLOC_VERIFY_ALWAYS = 2 /* also read the rest of partly loaded and mapped records */
} maploc_verify;

typedef enum maploc_read_mode {
    MAPLOC_READ_AUTO = 0,   /* the library chooses: see docs/sources.md */
    MAPLOC_READ_CACHED = 1, /* through the page cache: best when several processes read one file */
    MAPLOC_READ_DIRECT = 2  /* past the page cache, where the file system allows */
} maploc_read_mode;

/* Called as bytes arrive, on the calling thread (but see maploc_start); on success, last with
 * `done` equal to `total`. Any status but MAPLOC_OK stops the work and becomes the error's code. */
typedef maploc_status (*maploc_progress_fn)(uint64_t done, uint64_t total, void *user);

/* Start from MAPLOC_OPTIONS_INIT. Zero is the default of every field. */
struct maploc_options { /* NOLINT(*.Padding): the order is the ABI */
    size_t size;        /* sizeof(maploc_options) */
    const maploc_policy *policy;
    const maploc_machine *machine; /* default: the devices that are here */

    maploc_verify verify;
    maploc_read_mode read_mode;
    uint32_t threads; /* default: by the CPUs that the process may use. 1 starts none for the CPU */

    /* Tensors for the CPU point into a private mapping of the file where they can. If the file
     * is then overwritten, they change or the process gets SIGBUS. */
    bool mmap;
    bool pinned; /* page-locked memory for the CPU; needs a GPU, and neither mmap nor allocate */

    size_t staging_bytes; /* bounds the page-locked memory that feeds GPUs: see docs/cuda.md */

    /* A cudaStream_t whose queued work ends before anything is copied. NULL means "do not wait",
     * and PyTorch's default stream is NULL: pass cudaStreamLegacy for that one. */
    void *cuda_stream;

    maploc_progress_fn progress;
    void *progress_user;

    maploc_allocate_fn allocate;
    maploc_release_fn release; /* may be NULL, as for an arena */
    void *allocator_user;      /* must last until the last release */

    /* Limits on what a file may ask for. Most defaults grow with the file: see docs/safety.md. */
    uint64_t max_pickle_bytes;   /* of a pickle or a JSON header */
    uint64_t max_depth;          /* of nested values */
    uint64_t max_values;         /* in all */
    uint64_t max_tensors;        /* in all, counted once per name */
    uint64_t max_name_bytes;     /* of all names together */
    uint64_t max_dims;           /* of one tensor */
    uint64_t max_inflated_bytes; /* of all compressed records together */
    uint64_t max_expanded_bytes; /* added by writing out views that repeat or overlap */

    maploc_workspace *workspace; /* keeps threads and staging between calls: see workspace.h */

    /* On a GPU, in pinned memory and from `allocate`, each storage gets an allocation of its own,
     * so that it can be freed on its own: see storage.h. */
    bool separate_storages;
};

/* clang-format off */
#ifdef __cplusplus
#define MAPLOC_OPTIONS_INIT ([] { maploc_options o{}; o.size = sizeof o; return o; }())
#else
#define MAPLOC_OPTIONS_INIT {.size = sizeof(maploc_options)}
#endif
/* clang-format on */

/* ==== 9. After the load ====================================================================== */

/* A `component` is a part of the model, such as "encoder", given as a pattern (see part 6). NULL or
 * "" is the whole model. */

/* Moves tensors as module.to(device) does. Each maploc_tensor stays where it is, with a new `data`,
 * `device`, `offset`, `storage` and `rule`. Those already there are left alone, and none can leave
 * meta. Ties among those that move are kept. If it fails, nothing has changed. No other thread may
 * use the checkpoint meanwhile. The policy, machine and mmap options do not apply. */
MAPLOC_API maploc_status maploc_move(maploc_checkpoint *model, const char *component,
                                     maploc_device device, const maploc_options *options,
                                     maploc_error *error);

/* Lists a component's tensors as positions for maploc_tensor_at, in rising order. It writes at most
 * `capacity` of them, and sets `*count` to the number of all. */
MAPLOC_API maploc_status maploc_component_positions(const maploc_checkpoint *model,
                                                    const char *component, size_t *positions,
                                                    size_t capacity, size_t *count,
                                                    maploc_error *error);

/* The one device of a component, or MAPLOC_ERROR_SPREAD. */
MAPLOC_API maploc_status maploc_device_of(const maploc_checkpoint *model, const char *component,
                                          maploc_device *device, maploc_error *error);

/* Whether an input is on the component's device. If not: MAPLOC_ERROR_MISMATCH, with both
 * devices, a tensor and the ways out. */
MAPLOC_API maploc_status maploc_check_input(const maploc_checkpoint *model, const char *component,
                                            maploc_device input, maploc_error *error);

/* The same for the device that an address is on. */
MAPLOC_API maploc_status maploc_check_pointer(const maploc_checkpoint *model, const char *component,
                                              const void *input, maploc_error *error);

/* Memory on a device. Library-owned. */
typedef struct maploc_buffer {
    void *data;
    size_t nbytes;
    maploc_device device;
} maploc_buffer;

/* Copies an input from any device to the component's. Work that writes the input must have ended.
 * The caller frees the result, and may do so while queued GPU work still reads it: the checkpoint
 * holds on to freed inputs. Each 64 MiB of them go with the next input, whose free then waits. */
MAPLOC_API maploc_buffer *maploc_copy_input(const maploc_checkpoint *model, const char *component,
                                            const void *input, size_t nbytes, maploc_error *error);
MAPLOC_API void maploc_buffer_free(maploc_buffer *buffer);

/* zlib's CRC-32 of a loaded tensor's values in row-major order, little-endian, read back from its
 * device. The time grows with its nbytes, which can be far more than its storage holds where a
 * stride is 0. */
MAPLOC_API maploc_status maploc_digest(const maploc_tensor *tensor, uint32_t *crc32,
                                       maploc_error *error);

#ifdef __cplusplus
}
#endif

#include <maploc/background.h>
#include <maploc/check.h>
#include <maploc/config.h>
#include <maploc/cursor.h>
#include <maploc/layout.h>
#include <maploc/proof.h>
#include <maploc/report.h>
#include <maploc/storage.h>
#include <maploc/store.h>
#include <maploc/workspace.h>
#include <maploc/write.h>

#endif
