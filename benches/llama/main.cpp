// llama.cpp as a peer. It prints what ndkeel's programs do, and takes its threads from OMP_NUM_THREADS.

#include <map>

#include "llama.h"
#include "peer.h"

static const char *USAGE = "usage: bench-llama\n"
                           "  generate MODEL PROMPT TOKENS flash|plain warm|cold\n"
                           "  perplexity MODEL FILE CONTEXT\n"
                           "  quantize MODEL OUTPUT Q8_0|Q4_0|Q4_K_M\n"
                           "  matrices OUTPUT FORMAT...\n"
                           "  linear MATRICES FORMAT ROWS";

int main(int count, char **words) {
    const std::map<std::string, std::pair<int, void (*)(const Arguments &, int)>> commands = {
        {"generate", {5, generate}}, {"perplexity", {3, perplexity}}, {"quantize", {3, quantize}},
        {"matrices", {2, matrices}}, {"linear", {3, linear}},
    };
    const auto command = commands.find(count > 1 ? words[1] : "");
    require(command != commands.end() && count >= 2 + command->second.first, USAGE);
    const char *threads = std::getenv("OMP_NUM_THREADS");
    require(threads, "OMP_NUM_THREADS is not set");
    const auto only_errors = [](ggml_log_level level, const char *text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
    };
    llama_log_set(only_errors, nullptr);
    llama_backend_init();
    std::fprintf(stderr, "version: ggml-%s\n", ggml_version());
    command->second.second(Arguments(words + 2, words + count), std::atoi(threads));
}
