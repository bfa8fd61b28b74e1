/* ndkeel's C interface. Generated from the ndkeel-capi crate: do not edit. */

#ifndef NDKEEL_H
#define NDKEEL_H

#include <stddef.h>
#include <stdint.h>

/* From dlpack.h, version 1. */
struct DLManagedTensorVersioned;

// Python's `None`.
#define NDKEEL_ARG_NONE 0

// True unless `integer` is zero.
#define NDKEEL_ARG_BOOL 1

// The field `integer`.
#define NDKEEL_ARG_INTEGER 2

// The field `real`.
#define NDKEEL_ARG_REAL 3

// The field `text`, such as a dtype's name.
#define NDKEEL_ARG_TEXT 4

// The `count` arguments at `items`.
#define NDKEEL_ARG_LIST 5

// The field `tensor`.
#define NDKEEL_ARG_TENSOR 6

// The field `tensor`, which holds an integer parameter or another extent.
#define NDKEEL_ARG_EXTENT 7

// The most axes that a tensor may have.
#define NDKEEL_MAX_RANK 32

// `NDKEEL_OK`, or the kind of error. Later versions may add kinds.
typedef int32_t ndkeel_status;

// A runtime, a tensor, an extent, a plan or a model. Zero is none, and no number is used twice.
typedef uint64_t ndkeel_handle;

// One argument of a call by name. Only the fields that `kind` names are read.
typedef struct ndkeel_arg {
  // One of the `NDKEEL_ARG` constants.
  int32_t kind;
  // The parameter's name, or null for the next positional one.
  const char *keyword;
  // An integer or a truth value.
  int64_t integer;
  // A real.
  double real;
  // Text.
  const char *text;
  // A tensor or an extent.
  ndkeel_handle tensor;
  // A list's items.
  const struct ndkeel_arg *items;
  // Their number.
  size_t count;
} ndkeel_arg;

// The type of a tensor's elements. A surface uses the same numbers.
typedef int32_t ndkeel_dtype;

// Success.
#define NDKEEL_OK 0

// A bug in ndkeel.
#define NDKEEL_ERROR_INTERNAL 1

// Shapes, axes or strides that do not fit the op or each other.
#define NDKEEL_ERROR_SHAPE 2

// A dtype that the op does not take, or operands of different dtypes.
#define NDKEEL_ERROR_DTYPE 3

// Any other argument that is missing, unknown or out of its range.
#define NDKEEL_ERROR_ARGUMENT 4

// An index, in a tensor of indices, that lies outside its axis.
#define NDKEEL_ERROR_INDEX_OUT_OF_RANGE 5

// An output that overlaps itself or an input.
#define NDKEEL_ERROR_OVERLAP 6

// The device, or the limit set for it, has no room.
#define NDKEEL_ERROR_OUT_OF_MEMORY 7

// A read of memory that was never written.
#define NDKEEL_ERROR_UNINITIALIZED 8

// A use of memory that was freed.
#define NDKEEL_ERROR_FREED 9

// A conflict with a live host view of the same memory.
#define NDKEEL_ERROR_BUSY 10

// A write to a constant.
#define NDKEEL_ERROR_READ_ONLY 11

// Operands that live on different devices or runtimes.
#define NDKEEL_ERROR_DEVICE_MISMATCH 12

// No device matches the request.
#define NDKEEL_ERROR_NO_DEVICE 13

// The device is gone, and its memory with it.
#define NDKEEL_ERROR_DEVICE_LOST 14

// The device cannot do this, and may not fall back to the host.
#define NDKEEL_ERROR_UNSUPPORTED 15

// A call that has no meaning while a plan is being recorded.
#define NDKEEL_ERROR_RECORDING 16

// A helper failed, panicked, or disagreed with the built-in kernel.
#define NDKEEL_ERROR_HELPER 17

// A shader did not compile, or the GPU refused a command.
#define NDKEEL_ERROR_SHADER 18

// A cache or registry has no such entry.
#define NDKEEL_ERROR_NOT_FOUND 19

// A file, an expression or a packed surface is malformed.
#define NDKEEL_ERROR_FORMAT 20

// The operating system refused a read or a write.
#define NDKEEL_ERROR_IO 21

// `bool`.
#define NDKEEL_BOOL 0

// `int8`.
#define NDKEEL_INT8 1

// `int16`.
#define NDKEEL_INT16 2

// `int32`.
#define NDKEEL_INT32 3

// `int64`.
#define NDKEEL_INT64 4

// `uint8`.
#define NDKEEL_UINT8 5

// `uint16`.
#define NDKEEL_UINT16 6

// `uint32`.
#define NDKEEL_UINT32 7

// `uint64`.
#define NDKEEL_UINT64 8

// `float16`.
#define NDKEEL_FLOAT16 9

// `bfloat16`.
#define NDKEEL_BFLOAT16 10

// `float32`.
#define NDKEEL_FLOAT32 11

// `float64`.
#define NDKEEL_FLOAT64 12

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Calls an op as the op reference lists it, and gives a new tensor.
ndkeel_status ndkeel_call(ndkeel_handle runtime,
                          const char *op,
                          const struct ndkeel_arg *args,
                          size_t count,
                          ndkeel_handle *result);

// Calls an op, and writes its result into `out`, which may be a view or one of the operands.
ndkeel_status ndkeel_call_into(ndkeel_handle out,
                               const char *op,
                               const struct ndkeel_arg *args,
                               size_t count);

// Lends a CPU tensor's memory, which stays valid until the receiver calls the deleter. A frozen
// tensor is marked read-only. The receiver must keep off the memory while ndkeel runs an op on it.
ndkeel_status ndkeel_tensor_to_dlpack(ndkeel_handle tensor,
                                      struct DLManagedTensorVersioned **managed);

// Takes over another library's host tensor on a CPU runtime. Its deleter is called exactly once,
// even on failure. A read-only one is frozen, and its owner must not change it. ndkeel cannot tell
// that two imports share memory, so import it once and make views of that.
ndkeel_status ndkeel_tensor_from_dlpack(ndkeel_handle runtime,
                                        struct DLManagedTensorVersioned *managed,
                                        ndkeel_handle *tensor);

// Makes an integer parameter, which starts at `least`. It is an extent: as an `NDKEEL_ARG_EXTENT`
// it can be an operand, a size, or the start or length of `narrow`, and a recorded plan follows it.
ndkeel_status ndkeel_integer_new(ndkeel_handle runtime,
                                 size_t least,
                                 size_t most,
                                 ndkeel_handle *extent);

// Changes an integer parameter, within its bounds, for every later call and launch.
ndkeel_status ndkeel_integer_set(ndkeel_handle integer, size_t value);

// Makes an extent of a constant value.
ndkeel_status ndkeel_extent_constant(int64_t value, ndkeel_handle *extent);

// Makes the extent `left OPERATION right`, for `'+'`, `'-'`, `'*'`, or `'/'`, which rounds down.
ndkeel_status ndkeel_extent_combine(ndkeel_handle left,
                                    char operation,
                                    ndkeel_handle right,
                                    ndkeel_handle *extent);

// Gives the extent of one axis of a tensor. While recording, it follows the tensor's parameters,
// and `ndkeel_tensor_describe` of such a tensor fails the recording.
ndkeel_status ndkeel_tensor_extent(ndkeel_handle tensor, int64_t axis, ndkeel_handle *extent);

// Gives up a handle. What other objects still need stays alive, so any order will do.
ndkeel_status ndkeel_release(ndkeel_handle handle);

// Loads an ONNX file, with any external data beside it.
ndkeel_status ndkeel_model_open(ndkeel_handle runtime, const char *path, ndkeel_handle *model);

// Loads an ONNX file from memory, which is not needed afterwards.
ndkeel_status ndkeel_model_from_bytes(ndkeel_handle runtime,
                                      const void *file,
                                      size_t bytes,
                                      ndkeel_handle *model);

// The name of a model's input `n`, which is valid until the model is released, or null past the last.
ndkeel_status ndkeel_model_input(ndkeel_handle model,
                                 size_t n,
                                 const char **name);

// The same for its outputs.
ndkeel_status ndkeel_model_output(ndkeel_handle model, size_t n, const char **name);

// Runs a model on a tensor for each of its inputs, by name. It gives a new tensor for each of its
// outputs, in their order, and `output_count` must be their number.
ndkeel_status ndkeel_model_run(ndkeel_handle model,
                               const char *const *names,
                               const ndkeel_handle *inputs,
                               size_t input_count,
                               ndkeel_handle *outputs,
                               size_t output_count);

// Calls `ops(user)` once, and records every op that it makes on this thread, running
// none. Tensors that it makes and does not release are the results of each launch. If it gives
// anything but `NDKEEL_OK`, there is no plan. It must return, not throw or jump out.
ndkeel_status ndkeel_record(ndkeel_handle runtime,
                            ndkeel_status (*ops)(void *user),
                            void *user,
                            ndkeel_handle *plan);

// Checks and plans a surface that the caller packed. Block `n` of its table is the memory of
// `tensors[n]`, which is contiguous, from its first element to its last.
ndkeel_status ndkeel_surface_plan(ndkeel_handle runtime,
                                  const int64_t *words,
                                  size_t word_count,
                                  const ndkeel_handle *tensors,
                                  size_t tensor_count,
                                  ndkeel_handle *plan);

// Checks, plans and launches a surface in one call, as `ndkeel_surface_plan` takes it.
ndkeel_status ndkeel_surface_launch(ndkeel_handle runtime,
                                    const int64_t *words,
                                    size_t word_count,
                                    const ndkeel_handle *tensors,
                                    size_t tensor_count);

// Runs a plan's ops, with the result of running them in order.
ndkeel_status ndkeel_plan_launch(ndkeel_handle plan);

// Makes later launches of a recorded plan use `other` in the place of `recorded`. Both have one
// dtype, shape and strides.
ndkeel_status ndkeel_plan_bind(ndkeel_handle plan, ndkeel_handle recorded, ndkeel_handle other);

// Opens "cpu", "gpu", "gpu:N" or "best". Zero threads means one for each core.
ndkeel_status ndkeel_runtime_new(const char *device, size_t threads, ndkeel_handle *runtime);

// Starts the random ops afresh from a seed.
ndkeel_status ndkeel_runtime_seed(ndkeel_handle runtime, uint64_t seed);

// Sets the most bytes that the device may hold.
ndkeel_status ndkeel_runtime_set_limit(ndkeel_handle runtime, size_t bytes);

// Waits until the device has done all its work. Reading a tensor waits by itself.
ndkeel_status ndkeel_runtime_synchronize(ndkeel_handle runtime);

// The message of this thread's latest failure, in UTF-8. It is valid until the next one.
const char *ndkeel_last_error(void);

// A tensor that holds a copy of `bytes` bytes of elements, in row-major order.
ndkeel_status ndkeel_tensor_new(ndkeel_handle runtime,
                                ndkeel_dtype dtype,
                                const size_t *shape,
                                size_t rank,
                                const void *data,
                                size_t bytes,
                                ndkeel_handle *tensor);

// Gives a tensor's dtype, rank and extents. `shape` has room for `NDKEEL_MAX_RANK` of them.
ndkeel_status ndkeel_tensor_describe(ndkeel_handle tensor,
                                     ndkeel_dtype *dtype,
                                     size_t *rank,
                                     size_t *shape);

// Copies the elements out in row-major order. `bytes` is exactly their size.
ndkeel_status ndkeel_tensor_read(ndkeel_handle tensor, void *data, size_t bytes);

// Replaces the elements, in row-major order. `bytes` is exactly their size.
ndkeel_status ndkeel_tensor_write(ndkeel_handle tensor, const void *data, size_t bytes);

// Makes a tensor a constant, so that kernels may keep forms derived from it.
ndkeel_status ndkeel_tensor_freeze(ndkeel_handle tensor);

// A copy of a tensor on any runtime.
ndkeel_status ndkeel_tensor_to(ndkeel_handle tensor, ndkeel_handle runtime, ndkeel_handle *copy);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NDKEEL_H */
