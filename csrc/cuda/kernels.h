// The CUDA kernels' launchers. They take what their CPU twins in cpu/kernels.h take, with a stream
// for the thread count. None allocates or waits, so all can be captured in a CUDA graph.
#pragma once

#include <cuda_runtime.h>

#include <vector>

#include "common/metrics.h"
#include "common/ranking.h"

namespace fastsod {

void ranking_forward(const float* pred, const float* target, const uint8_t* valid,
                     const int64_t* pairs, const uint64_t* seed, float* loss, PairEnds* ends,
                     float* slopes, uint32_t* scratch_memory, RankingSizes sizes, double delta,
                     double drop, bool trim_equal, cudaStream_t stream);
void ranking_backward(const PairEnds* ends, const float* slopes, const float* grad_loss,
                      float* grad_pred, RankingSizes sizes, bool in_order, cudaStream_t stream);

int64_t metrics_scratch_bytes(const std::vector<ImagePair>& images, bool with_weighted_f);
void metrics(const std::vector<ImagePair>& images, double* rows, Protocol protocol,
             uint8_t* scratch, cudaStream_t stream);

}  // namespace fastsod
