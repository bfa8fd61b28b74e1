/* Uses every part of the interface on the device named by its argument, and prints "ok". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ndkeel.h"

#define EXPECT(condition)                                                                     \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, ndkeel_last_error()); \
            exit(1);                                                                          \
        }                                                                                     \
    } while (0)
#define OK(call) EXPECT((call) == NDKEEL_OK)
#define TENSOR(handle) {.kind = NDKEEL_ARG_TENSOR, .tensor = (handle)}

static ndkeel_handle rt, x, result;

static void expect_pair(ndkeel_handle tensor, float first, float second) {
    float values[2];
    OK(ndkeel_tensor_read(tensor, values, sizeof values));
    EXPECT(values[0] == first && values[1] == second);
}

/* result = sum(x * 2, axis=1) */
static ndkeel_status doubled_row_sums(void *unused) {
    (void)unused;
    ndkeel_handle doubled;
    ndkeel_arg product[] = {TENSOR(x), {.kind = NDKEEL_ARG_REAL, .real = 2}};
    OK(ndkeel_call(rt, "multiply", product, 2, &doubled));
    ndkeel_arg sum[] = {TENSOR(doubled), {.kind = NDKEEL_ARG_INTEGER, .keyword = "axis", .integer = 1}};
    OK(ndkeel_call(rt, "sum", sum, 2, &result));
    return ndkeel_release(doubled);
}

static ndkeel_status bad_product(void *unused) {
    (void)unused;
    ndkeel_handle never;
    return ndkeel_call(rt, "matmul", (ndkeel_arg[]){TENSOR(x), TENSOR(x)}, 2, &never);
}

static void calls_and_plans(void) {
    OK(doubled_row_sums(NULL));
    expect_pair(result, 12, 30);
    ndkeel_dtype dtype;
    size_t rank, shape[NDKEEL_MAX_RANK];
    OK(ndkeel_tensor_describe(result, &dtype, &rank, shape));
    EXPECT(dtype == NDKEEL_FLOAT32 && rank == 1 && shape[0] == 2);
    OK(ndkeel_release(result));

    ndkeel_handle plan, other;
    OK(ndkeel_record(rt, doubled_row_sums, NULL, &plan));
    OK(ndkeel_plan_launch(plan));
    expect_pair(result, 12, 30);
    OK(ndkeel_tensor_to(x, rt, &other));
    OK(ndkeel_tensor_write(other, (float[]){1, 1, 1, 0, 0, 2}, 24));
    OK(ndkeel_call_into(other, "negative", (ndkeel_arg[]){TENSOR(other)}, 1));
    OK(ndkeel_plan_bind(plan, x, other));
    OK(ndkeel_release(other));
    OK(ndkeel_plan_launch(plan));
    expect_pair(result, -6, -4);
    OK(ndkeel_release(plan));
}

#define INTEGER(value) {.kind = NDKEEL_ARG_INTEGER, .integer = (value)}
#define EXTENT(handle) {.kind = NDKEEL_ARG_EXTENT, .tensor = (handle)}

/* result = sum(x[:, :n + 1], axis=1) / (n + 1) */
static ndkeel_status leading_means(void *n) {
    ndkeel_handle one, length, head, columns, sums;
    OK(ndkeel_extent_constant(1, &one));
    OK(ndkeel_extent_combine(*(ndkeel_handle *)n, '+', one, &length));
    EXPECT(ndkeel_extent_combine(one, '%', one, &length) == NDKEEL_ERROR_ARGUMENT);
    OK(ndkeel_call(rt, "narrow", (ndkeel_arg[]){TENSOR(x), INTEGER(1), INTEGER(0), EXTENT(length)}, 4, &head));
    OK(ndkeel_tensor_extent(head, 1, &columns));
    OK(ndkeel_call(rt, "sum", (ndkeel_arg[]){TENSOR(head), INTEGER(1)}, 2, &sums));
    OK(ndkeel_call(rt, "divide", (ndkeel_arg[]){TENSOR(sums), EXTENT(columns)}, 2, &result));
    ndkeel_handle made[] = {one, length, head, columns, sums};
    for (size_t k = 0; k < 5; k++) OK(ndkeel_release(made[k]));
    return NDKEEL_OK;
}

static void a_parameter(void) {
    ndkeel_handle n, plan;
    OK(ndkeel_integer_new(rt, 0, 2, &n));
    OK(ndkeel_record(rt, leading_means, &n, &plan));
    OK(ndkeel_plan_launch(plan));
    expect_pair(result, 1, 4);
    OK(ndkeel_integer_set(n, 1));
    OK(ndkeel_plan_launch(plan));
    expect_pair(result, 1.5, 4.5);
    EXPECT(ndkeel_integer_set(n, 3) == NDKEEL_ERROR_ARGUMENT);
    OK(ndkeel_release(plan));
    OK(ndkeel_release(n));
    OK(ndkeel_release(result));
}

static void a_packed_surface(void) {
    int64_t words[] = {
        0x46536c65656b646e, 1, 1,
        0x70000, 1, 1, 0, 1, 0, 2,
        1, NDKEEL_FLOAT32, 0, 1, 2, 1,
        0, NDKEEL_FLOAT32, 0, 2, 2, 3, 3, 1,
        0,
        1, 1,
    };
    size_t count = sizeof words / sizeof *words;
    ndkeel_handle blocks[] = {x, result}, plan;
    OK(ndkeel_surface_launch(rt, words, count, blocks, 2));
    expect_pair(result, 6, 15);
    words[3] = 0x70006; /* max */
    OK(ndkeel_surface_plan(rt, words, count, blocks, 2, &plan));
    OK(ndkeel_plan_launch(plan));
    expect_pair(result, 3, 6);
    OK(ndkeel_release(plan));
    EXPECT(ndkeel_surface_launch(rt, words, count, blocks, 1) == NDKEEL_ERROR_FORMAT);
    EXPECT(strstr(ndkeel_last_error(), "job 0: max: output 0"));
}

static void mistakes(void) {
    ndkeel_handle out;
    EXPECT(ndkeel_record(rt, bad_product, NULL, &out) == NDKEEL_ERROR_SHAPE);
    EXPECT(strstr(ndkeel_last_error(), "matmul: inner sizes differ"));
    EXPECT(ndkeel_record(rt, NULL, NULL, &out) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_call(rt, NULL, NULL, 0, &out) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_call(rt, "exp", NULL, 1, &out) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_call(rt, "exp", (ndkeel_arg[]){TENSOR(x)}, 1, NULL) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_call(rt, "exp", (ndkeel_arg[]){TENSOR(0)}, 1, &out) == NDKEEL_ERROR_NOT_FOUND);
    ndkeel_arg endless = {.kind = NDKEEL_ARG_LIST, .items = &endless, .count = 1};
    EXPECT(ndkeel_call(rt, "asarray", &endless, 1, &out) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_plan_launch(x) == NDKEEL_ERROR_ARGUMENT);
    EXPECT(ndkeel_tensor_read(x, &out, sizeof out) == NDKEEL_ERROR_ARGUMENT);
    OK(ndkeel_tensor_freeze(result));
    EXPECT(ndkeel_tensor_write(result, (float[]){0, 0}, 8) == NDKEEL_ERROR_READ_ONLY);
    OK(ndkeel_release(result));
    EXPECT(ndkeel_release(result) == NDKEEL_ERROR_NOT_FOUND);
    OK(ndkeel_runtime_set_limit(rt, 1 << 24));
    ndkeel_arg large = {.kind = NDKEEL_ARG_INTEGER, .integer = 1 << 24};
    EXPECT(ndkeel_call(rt, "ones", &large, 1, &out) == NDKEEL_ERROR_OUT_OF_MEMORY);
}

/* The tensor outlives its handle and its runtime's, and comes back on another runtime. */
static void a_dlpack_round_trip(void) {
    struct DLManagedTensorVersioned *lent;
    ndkeel_handle host, other, tensor;
    OK(ndkeel_runtime_new("cpu", 1, &host));
    OK(ndkeel_tensor_new(host, NDKEEL_FLOAT32, (size_t[]){2}, 1, (float[]){7, 8}, 8, &tensor));
    OK(ndkeel_tensor_to_dlpack(tensor, &lent));
    OK(ndkeel_release(tensor));
    OK(ndkeel_release(host));
    OK(ndkeel_runtime_new("cpu", 1, &other));
    OK(ndkeel_tensor_from_dlpack(other, lent, &tensor));
    expect_pair(tensor, 7, 8);
    OK(ndkeel_release(other));
    OK(ndkeel_release(tensor));
}

/* y = x + [1, 2] */
static void a_model(void) {
    ndkeel_handle model, pair, y;
    const char *name, *none;
    EXPECT(ndkeel_model_from_bytes(rt, "junk", 4, &model) == NDKEEL_ERROR_FORMAT);
    OK(ndkeel_model_open(rt, MODEL, &model));
    OK(ndkeel_model_input(model, 0, &name));
    OK(ndkeel_model_output(model, 1, &none));
    EXPECT(strcmp(name, "x") == 0 && none == NULL);
    OK(ndkeel_tensor_new(rt, NDKEEL_FLOAT32, (size_t[]){1, 2}, 2, (float[]){7, 8}, 8, &pair));
    EXPECT(ndkeel_model_run(model, &name, &pair, 1, &y, 0) == NDKEEL_ERROR_ARGUMENT);
    OK(ndkeel_model_run(model, &name, &pair, 1, &y, 1));
    OK(ndkeel_release(model));
    expect_pair(y, 8, 10);
    OK(ndkeel_release(y));
    OK(ndkeel_release(pair));
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    OK(ndkeel_runtime_new(argv[1], 0, &rt));
    OK(ndkeel_runtime_seed(rt, 1));
    float values[] = {1, 2, 3, 4, 5, 6};
    OK(ndkeel_tensor_new(rt, NDKEEL_FLOAT32, (size_t[]){2, 3}, 2, values, sizeof values, &x));
    a_parameter();
    calls_and_plans();
    a_packed_surface();
    a_model();
    mistakes();
    a_dlpack_round_trip();
    OK(ndkeel_runtime_synchronize(rt));
    OK(ndkeel_release(rt));
    OK(ndkeel_release(x));
    puts("ok");
}
