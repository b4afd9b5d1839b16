// The saliency metrics. Every launch covers a group of images of any sizes: blockIdx.y picks the
// image, and the blocks along x share its pixels.
#include "common/weighted_f.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace fastsod {
namespace {

constexpr int kThreads = kLevels;
constexpr int kGroupSize = 64;    // its descriptions must fit the 4 KB of a kernel's arguments
constexpr int kMostBlocks = 256;  // for one image
constexpr int kPixelsPerThread = 16;

// An image's intermediate results, zeroed at the start.
struct Workspace {
  unsigned long long foreground, row_sum, column_sum;
  Counts counts;
  double saliency[kLevels];
  double false_alarms[kMostBlocks], misses[kMostBlocks];  // by block, to be added in a fixed order
};
static_assert(kMostBlocks == kThreads, "finish_weighted_f reads one partial sum a thread");

struct Job {
  ImagePair image;
  uint8_t *vertical, *levels;  // a byte a pixel each, for weighted F
};

struct Group {
  Job jobs[kGroupSize];
  Workspace* workspaces;
  double* rows;
  Protocol protocol;
};

// Calls visit(index, y, x) for this thread's share of an image, which has under 2^31 pixels.
template <class Visit>
__device__ void for_pixels(const ImagePair& image, Visit visit) {
  const uint32_t width = image.width, pixels = image.height * image.width;
  for (uint32_t index = blockIdx.x * kThreads + threadIdx.x; index < pixels;
       index += gridDim.x * kThreads) {
    visit(index, index / width, index % width);
  }
}

__global__ void sum_coordinates(const __grid_constant__ Group group) {
  const ImagePair image = group.jobs[blockIdx.y].image;
  unsigned long long foreground = 0, row_sum = 0, column_sum = 0;
  for_pixels(image, [&](uint32_t index, uint32_t y, uint32_t x) {
    if (image.mask[index]) foreground += 1, row_sum += y, column_sum += x;
  });
  foreground = block_sum<kThreads>(foreground);
  row_sum = block_sum<kThreads>(row_sum);
  column_sum = block_sum<kThreads>(column_sum);
  if (threadIdx.x != 0) return;
  Workspace& workspace = group.workspaces[blockIdx.y];
  atomicAdd(&workspace.foreground, foreground);
  atomicAdd(&workspace.row_sum, row_sum);
  atomicAdd(&workspace.column_sum, column_sum);
}

__global__ void count_levels(const __grid_constant__ Group group) {
  __shared__ Counts counts;
  const ImagePair image = group.jobs[blockIdx.y].image;
  Workspace& workspace = group.workspaces[blockIdx.y];
  for (int table = 0; table < 8; ++table) counts.of[table / 2][table % 2][threadIdx.x] = 0;
  __syncthreads();
  const bool is_matlab = group.protocol.matlab;
  const int64_t split_row = split_at(workspace.row_sum, workspace.foreground, is_matlab);
  const int64_t split_column = split_at(workspace.column_sum, workspace.foreground, is_matlab);
  for_pixels(image, [&](uint32_t index, uint32_t y, uint32_t x) {
    const int quadrant = 2 * (y >= split_row) + (x >= split_column);
    atomicAdd(&counts.of[quadrant][image.mask[index] != 0][image.pred[index]], 1u);
  });
  __syncthreads();
  for (int table = 0; table < 8; ++table) {
    const uint32_t count = counts.of[table / 2][table % 2][threadIdx.x];
    if (count) atomicAdd(&workspace.counts.of[table / 2][table % 2][threadIdx.x], count);
  }
}

// One block an image, and one thread a threshold.
__global__ void write_scores(const __grid_constant__ Group group) {
  __shared__ Counts counts;
  __shared__ Summary summary;
  __shared__ Moments regions[kRegions];
  Workspace& workspace = group.workspaces[blockIdx.y];
  double* row = group.rows + blockIdx.y * kColumns;
  for (int table = 0; table < 8; ++table) {
    counts.of[table / 2][table % 2][threadIdx.x] =
        workspace.counts.of[table / 2][table % 2][threadIdx.x];
  }
  summary.count_level(counts, threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) summary.accumulate(group.protocol.normalise);
  __syncthreads();
  summary.stretch_level(threadIdx.x);
  __syncthreads();
  if (threadIdx.x < kRegions) regions[threadIdx.x] = moments(counts, summary, threadIdx.x);
  __syncthreads();
  write_curve_point(summary, group.protocol.matlab, threadIdx.x, row);
  workspace.saliency[threadIdx.x] = summary.saliency[threadIdx.x];
  if (threadIdx.x != 0) return;
  write_scalars(regions, summary, group.protocol.matlab, row);
  row[kWeightedF] = NAN;
}

// Runs down or up a column. Its loads are issued a run at a time, so that their waits overlap.
template <class Read>
__device__ uint8_t sweep_column(uint8_t* column, int64_t step, int64_t length, uint8_t distance,
                                Read read) {
  constexpr int kRun = 32;
  for (int64_t first = 0; first < length; first += kRun) {
    uint8_t own[kRun];
    for (int i = 0; i < kRun; ++i) own[i] = read(lesser(first + i, length - 1) * step);
    for (int i = 0; i < kRun; ++i) {
      if (first + i < length) column[(first + i) * step] = distance = sweep(distance, own[i]);
    }
  }
  return distance;
}

// One thread a column.
__global__ void sweep_columns(const __grid_constant__ Group group) {
  const Job job = group.jobs[blockIdx.y];
  const int64_t height = job.image.height, width = job.image.width;
  for (int64_t x = blockIdx.x * kThreads + threadIdx.x; x < width; x += gridDim.x * kThreads) {
    uint8_t *top = job.vertical + x, *bottom = top + (height - 1) * width;
    const uint8_t distance = sweep_column(top, width, height, kFar, [&](int64_t offset) {
      return job.image.mask[x + offset] ? 0 : kFar;
    });
    sweep_column(bottom, -width, height, distance, [&](int64_t offset) { return bottom[offset]; });
  }
}

// Also gives the background near the object the level of the closest foreground pixel.
__global__ void sum_false_alarms(const __grid_constant__ Group group) {
  const Job job = group.jobs[blockIdx.y];
  Workspace& workspace = group.workspaces[blockIdx.y];
  double total = 0;
  for_pixels(job.image, [&](uint32_t index, int64_t y, int64_t x) {
    const uint8_t* rises = job.vertical + index;
    const double error = workspace.saliency[job.image.pred[index]];
    uint16_t best = search_start(rises[0] * rises[0], error != 0);
    for (int step = 1; step * step < best; ++step) {
      const int left = x >= step ? rises[-step] : kFar;
      const int rise = lesser(left, x + step < job.image.width ? rises[step] : kFar);
      best = closer(best, step, rise * rise);
    }
    if (error != 0) total += error * false_alarm_weight(best);
    job.levels[index] = best > 0 && best <= kNearSquared
                            ? closest_level(job.image, job.vertical, y, x, best)
                            : job.image.pred[index];
  });
  total = block_sum<kThreads>(total);
  if (threadIdx.x == 0) workspace.false_alarms[blockIdx.x] = total;
}

__global__ void sum_misses(const __grid_constant__ Group group,
                           const __grid_constant__ BlurTaps taps) {
  __shared__ double errors[kLevels];
  const Job job = group.jobs[blockIdx.y];
  Workspace& workspace = group.workspaces[blockIdx.y];
  errors[threadIdx.x] = 1 - workspace.saliency[threadIdx.x];
  __syncthreads();
  double total = 0;
  for_pixels(job.image, [&](uint32_t index, int64_t y, int64_t x) {
    const double own = errors[job.levels[index]];
    if (!job.image.mask[index] || own == 0) return;
    double blurred = 0;
    for (int dy = -kBlurRadius; dy <= kBlurRadius; ++dy) {
      if (y + dy < 0 || y + dy >= job.image.height) continue;
      const uint8_t* levels = job.levels + index + dy * job.image.width;
      double row_sum = 0;
      for (int dx = -kBlurRadius; dx <= kBlurRadius; ++dx) {
        if (x + dx < 0 || x + dx >= job.image.width) continue;
        row_sum += taps.at[dx + kBlurRadius] * errors[levels[dx]];
      }
      blurred += taps.at[dy + kBlurRadius] * row_sum;
    }
    total += lesser(own, blurred);
  });
  total = block_sum<kThreads>(total);
  if (threadIdx.x == 0) workspace.misses[blockIdx.x] = total;
}

__global__ void finish_weighted_f(const __grid_constant__ Group group) {
  const Workspace& workspace = group.workspaces[blockIdx.y];
  const double misses = block_sum<kThreads>(workspace.misses[threadIdx.x]);
  const double false_alarms = block_sum<kThreads>(workspace.false_alarms[threadIdx.x]);
  if (threadIdx.x != 0) return;
  group.rows[blockIdx.y * kColumns + kWeightedF] =
      weighted_f(double(workspace.foreground), misses, false_alarms);
}

}  // namespace

int64_t metrics_scratch_bytes(const std::vector<ImagePair>& images, bool with_weighted_f) {
  int64_t bytes = images.size() * sizeof(Workspace);
  for (const ImagePair& image : images) bytes += with_weighted_f * 2 * image.height * image.width;
  return bytes;
}

void metrics(const std::vector<ImagePair>& images, double* rows, Protocol protocol,
             uint8_t* scratch, cudaStream_t stream) {
  check(cudaMemsetAsync(scratch, 0, images.size() * sizeof(Workspace), stream));
  const bool with_weighted_f = protocol.weighted_f;
  uint8_t* planes = scratch + images.size() * sizeof(Workspace);
  for (size_t first = 0; first < images.size(); first += kGroupSize) {
    Group group{
        {}, reinterpret_cast<Workspace*>(scratch) + first, rows + first * kColumns, protocol};
    const unsigned count = lesser<size_t>(kGroupSize, images.size() - first);
    int64_t most_pixels = 0, widest = 0;
    for (unsigned index = 0; index < count; ++index) {
      const ImagePair& image = images[first + index];
      const int64_t pixels = image.height * image.width, plane = with_weighted_f ? pixels : 0;
      group.jobs[index] = {image, planes, planes + plane};
      planes += 2 * plane;
      most_pixels = greater(most_pixels, pixels);
      widest = greater(widest, image.width);
    }
    const auto blocks = [=](int64_t threads) {
      return dim3(lesser<int64_t>(divide_up(threads, kThreads), kMostBlocks), count);
    };
    const dim3 pixel_blocks = blocks(divide_up(most_pixels, kPixelsPerThread));
    launch(sum_coordinates, pixel_blocks, kThreads, stream, group);
    launch(count_levels, pixel_blocks, kThreads, stream, group);
    launch(write_scores, blocks(1), kThreads, stream, group);
    if (!with_weighted_f) continue;
    launch(sweep_columns, blocks(widest), kThreads, stream, group);
    launch(sum_false_alarms, pixel_blocks, kThreads, stream, group);
    launch(sum_misses, pixel_blocks, kThreads, stream, group, BlurTaps());
    launch(finish_weighted_f, blocks(1), kThreads, stream, group);
  }
}

}  // namespace fastsod
