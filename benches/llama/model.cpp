// Whole models, with llama.cpp's default settings and a context that is no longer than the text.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "llama.h"
#include "peer.h"

namespace {

struct Model {
    llama_model *model;
    const llama_vocab *vocabulary;
    llama_context *context = nullptr;
    llama_batch_ext *batch = nullptr;

    explicit Model(const std::string &path) {
        model = llama_model_load_from_file(path.c_str(), llama_model_default_params());
        require(model, "cannot load the model");
        vocabulary = llama_model_get_vocab(model);
    }

    std::vector<llama_token> tokenize(const std::string &text) const {
        std::vector<llama_token> ids(text.size() + 2);
        ids.resize(llama_tokenize(vocabulary, text.data(), text.size(), ids.data(), ids.size(), true, true));
        return ids;
    }

    void start(int capacity, int threads, bool flash) {
        auto settings = llama_context_default_params();
        settings.n_ctx = settings.n_batch = capacity;
        settings.n_threads = settings.n_threads_batch = threads;
        settings.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
        context = llama_init_from_model(model, settings);
        require(context, "cannot make a context");
        batch = llama_batch_ext_init(context);
    }

    // Takes in tokens that stand from `first` on, and computes the logits after the last `kept`.
    void forward(const llama_token *ids, int count, llama_pos first, int kept) {
        if (first == 0) llama_memory_clear(llama_get_memory(context), false);
        llama_batch_ext_clear(batch);
        for (int n = 0; n < count; n++) {
            const llama_pos position = first + n;
            const int index = llama_batch_ext_add_token(batch, 0, ids[n]);
            llama_batch_ext_set_pos(batch, index, &position);
            llama_batch_ext_set_output_logits(batch, index, n >= count - kept);
        }
        require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "cannot decode");
        llama_synchronize(context);
    }

    llama_token likeliest() const {
        const float *logits = llama_get_logits_ith(context, -1);
        return std::max_element(logits, logits + llama_vocab_n_tokens(vocabulary)) - logits;
    }
};

} // namespace

// As in llama-bench, a warm run first takes in the prompt off the clock, and choosing is not timed.
void generate(const Arguments &arguments, int threads) {
    Model model(arguments[0]);
    const auto ids = model.tokenize(arguments[1]);
    const int count = ids.size(), tokens = std::stoi(arguments[2]);
    model.start(count + tokens, threads, arguments[3] == "flash");
    const auto read = [&] { model.forward(ids.data(), count, 0, 1); };
    if (arguments[4] == "warm") read();
    std::fprintf(stderr, "prompt: %d tokens, %.6f s\n", count, seconds(read));
    double decoding = 0;
    for (int n = 0; n < tokens; n++) {
        const llama_token id = model.likeliest();
        char piece[256];
        std::fwrite(piece, 1, llama_token_to_piece(model.vocabulary, id, piece, sizeof piece, 0, true), stdout);
        std::fflush(stdout);
        if (n + 1 < tokens) decoding += seconds([&] { model.forward(&id, 1, count + n, 1); });
    }
    std::fprintf(stderr, "decode: %d tokens, %.6f s\n", tokens - 1, decoding);
}

// As in llama-perplexity, the second half of each window is scored.
void perplexity(const Arguments &arguments, int threads) {
    Model model(arguments[0]);
    std::stringstream text;
    text << std::ifstream(arguments[1]).rdbuf();
    const auto ids = model.tokenize(text.str());
    const int window = std::stoi(arguments[2]), size = llama_vocab_n_tokens(model.vocabulary);
    model.start(window, threads, true);
    double total = 0, count = 0;
    for (size_t first = 0; first + window <= ids.size(); first += window) {
        model.forward(&ids[first], window, 0, window - window / 2);
        for (int n = window / 2; n + 1 < window; n++, count++) {
            const float *logits = llama_get_logits_ith(model.context, n);
            const float most = *std::max_element(logits, logits + size);
            double sum = 0;
            for (int id = 0; id < size; id++) sum += std::exp(logits[id] - most);
            total += std::log(sum) + most - logits[ids[first + n + 1]];
        }
    }
    std::printf("%.4f\n", std::exp(total / count));
}

void quantize(const Arguments &arguments, int threads) {
    const std::map<std::string, llama_ftype> mixes = {
        {"Q8_0", LLAMA_FTYPE_MOSTLY_Q8_0}, {"Q4_0", LLAMA_FTYPE_MOSTLY_Q4_0}, {"Q4_K_M", LLAMA_FTYPE_MOSTLY_Q4_K_M},
    };
    auto settings = llama_model_quantize_default_params();
    settings.nthread = threads;
    settings.ftype = mixes.at(arguments[2]);
    require(llama_model_quantize(arguments[0].c_str(), arguments[1].c_str(), &settings) == 0, "cannot quantise");
}
