// One product with a quantised weight, which is repacked wherever llama.cpp would repack it.

#include <algorithm>
#include <random>
#include <strings.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "gguf.h"
#include "peer.h"

namespace {

constexpr int SIDE = 4096, MOST_ROWS = 128;

// A turn repeats the product for this long.
constexpr double TURN_SECONDS = 0.05;

ggml_type type_named(const std::string &name) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *own = ggml_type_name(ggml_type(type));
        if (own && strcasecmp(own, name.c_str()) == 0) return ggml_type(type);
    }
    require(false, "there is no such format");
    return GGML_TYPE_COUNT;
}

// The first of the processor's own layouts that can do the product, or else plain memory.
ggml_backend_buffer_type_t best_layout(ggml_backend_dev_t device, ggml_tensor *product) {
    const auto list = ggml_backend_dev_get_extra_bufts_t(
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts"));
    for (auto layout = list(device); *layout; layout++) {
        product->src[0]->buffer = ggml_backend_buft_alloc_buffer(*layout, 0);
        const bool able = ggml_backend_dev_supports_op(device, product);
        product->src[0]->buffer = nullptr;
        if (able) return *layout;
    }
    return ggml_backend_cpu_buffer_type();
}

} // namespace

// Writes a GGUF file with activations `x`, and one weight in each format under that format's name.
void matrices(const Arguments &arguments, int) {
    std::mt19937 generator(1);
    std::normal_distribution<float> normal;
    std::vector<float> values(size_t(SIDE) * SIDE);
    std::generate(values.begin(), values.end(), [&] { return normal(generator); });
    ggml_context *context = ggml_init({arguments.size() * values.size() * 2, nullptr, false});
    gguf_context *file = gguf_init_empty();
    for (size_t n = 0; n < arguments.size(); n++) {
        const ggml_type type = n == 0 ? GGML_TYPE_F32 : type_named(arguments[n]);
        ggml_tensor *tensor = ggml_new_tensor_2d(context, type, SIDE, n == 0 ? MOST_ROWS : SIDE);
        if (n == 0) {
            std::generate_n(static_cast<float *>(tensor->data), SIDE * MOST_ROWS, [&] { return normal(generator); });
        } else {
            ggml_quantize_chunk(type, values.data(), tensor->data, 0, SIDE, SIDE, nullptr);
        }
        gguf_add_tensor(file, ggml_set_name(tensor, n == 0 ? "x" : arguments[n].c_str()));
    }
    require(gguf_write_to_file(file, arguments[0].c_str(), false), "cannot write the file");
}

// Prints the time of one product on stderr, and its float32 result on stdout.
void linear(const Arguments &arguments, int threads) {
    ggml_context *stored = nullptr;
    require(gguf_init_from_file(arguments[0].c_str(), {false, &stored}), "cannot read the file");
    const ggml_tensor *blocks = ggml_get_tensor(stored, arguments[1].c_str());
    require(blocks, "the file has no such weight");

    ggml_context *weights = ggml_init({1 << 20, nullptr, true}), *rest = ggml_init({1 << 20, nullptr, true});
    ggml_tensor *weight = ggml_new_tensor_2d(weights, blocks->type, SIDE, SIDE);
    ggml_tensor *x = ggml_new_tensor_2d(rest, GGML_TYPE_F32, SIDE, std::min(MOST_ROWS, std::stoi(arguments[2])));
    ggml_tensor *product = ggml_mul_mat(rest, weight, x);
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_alloc_ctx_tensors_from_buft(weights, best_layout(ggml_backend_get_device(backend), product));
    ggml_backend_alloc_ctx_tensors(rest, backend);
    ggml_backend_tensor_set(weight, blocks->data, 0, ggml_nbytes(weight));
    ggml_backend_tensor_set(x, ggml_get_tensor(stored, "x")->data, 0, ggml_nbytes(x));

    auto settings = ggml_threadpool_params_default(threads);
    ggml_backend_cpu_set_n_threads(backend, threads);
    ggml_backend_cpu_set_threadpool(backend, ggml_threadpool_new(&settings));
    ggml_cgraph *graph = ggml_new_graph(rest);
    ggml_build_forward_expand(graph, product);
    double each = 0;
    // The first turn is a warm-up.
    for (int turn = 0; turn < 2; turn++) {
        double total = 0, calls = 0;
        for (; total < TURN_SECONDS; calls++) total += seconds([&] { ggml_backend_graph_compute(backend, graph); });
        each = total / calls;
    }
    std::fprintf(stderr, "time: %.9f\n", each);
    std::fwrite(product->data, 1, ggml_nbytes(product), stdout);
}
