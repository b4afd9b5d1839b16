// A 1x1 convolution, on maps that are already laid out as a product's left factor.
#pragma once

#include "cpu/core/matmul.h"
#include "cpu/core/parallel.h"

namespace fastsod {

// Rows of `words` words, each a float or two bf16.
struct Factor {
  const float* data;
  int64_t words, stride;
};

// The weight of `pack_filter`, of which each factor in turn meets its own rows.
struct PackedWeight {
  const float* panels;
  int64_t steps, outputs;
  Precision precision;
};

// Multiplies `rows` rows by the weight's `columns`. `finish` has the first of those columns first.
void multiply_rows(const Factor* factors, int64_t factor_count, int64_t rows, PackedWeight weight,
                   Range columns, const Finish& finish);

bool is_pointwise_in_place(const std::vector<Part>& parts, ConvSizes sizes);
void convolve_pointwise(const std::vector<Part>& parts, PackedWeight weight, const Finish& finish,
                        ConvSizes sizes, int threads);

// With few channels, a row of a window is one short run of memory, and is multiplied where it lies.
bool is_stem(const std::vector<Part>& parts, ConvSizes sizes);
void convolve_stem(const void* map, PackedWeight weight, const Finish& finish, ConvSizes sizes,
                   int threads);

}  // namespace fastsod
