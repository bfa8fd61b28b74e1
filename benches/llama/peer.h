#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

using Arguments = std::vector<std::string>;

void generate(const Arguments &, int threads);
void perplexity(const Arguments &, int threads);
void quantize(const Arguments &, int threads);
void matrices(const Arguments &, int threads);
void linear(const Arguments &, int threads);

inline void require(bool holds, const char *otherwise) {
    if (!holds) {
        std::fprintf(stderr, "error: %s\n", otherwise);
        std::exit(1);
    }
}

template <class Work> double seconds(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
