// The Python module. setup.py builds csrc/cpu once for each instruction set, as a module of its
// own, so that the linker cannot mix one build's instructions into another's.
#include <string>

#include "bindings/arguments.h"
#include "cpu/kernels.h"
#include "cpu/runtime/calls.h"
#include "cpu/simd/vectors.h"

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

namespace fastsod {

#define F FASTSOD_FIELD
FASTSOD_STRUCT(Size, F(height), F(width));
FASTSOD_STRUCT(AttentionSizes, F(batch), F(queries), F(keys), F(key_width), F(value_width),
               F(kept_words), F(is_bfloat));
FASTSOD_STRUCT(WgiSizes, F(batch), F(height), F(width), F(channels), F(group_width),
               F(out_channels));
FASTSOD_STRUCT(FeatureMap, F(data), F(is_bfloat), F(is_planar));
FASTSOD_STRUCT(WgiWeights, F(conv_weight), F(conv_bias), F(gate_weight), F(gate_bias),
               F(mix_weight), F(mix_bias));
FASTSOD_STRUCT(Activation, F(kind), F(slope));
FASTSOD_STRUCT(ConvSizes, F(batch), F(height), F(width), F(inputs), F(outputs), F(side), F(stride),
               F(dilation), F(tile), F(is_bfloat), F(writes_floats));
FASTSOD_STRUCT(Part, F(map), F(channels));
FASTSOD_STRUCT(PixelSizes, F(pixels), F(channels), F(is_bfloat));
FASTSOD_STRUCT(WindowSizes, F(batch), F(channels), F(is_bfloat), F(source), F(target), F(side),
               F(stride), F(padding));
FASTSOD_STRUCT(LstmState, F(hidden), F(cell), F(output_gate));
FASTSOD_STRUCT(ResampleSizes, F(batch), F(channels), F(is_bfloat), F(source), F(target));
FASTSOD_STRUCT(Taps, F(starts), F(sources), F(weights));
FASTSOD_STRUCT(Layer, F(weight), F(bias), F(activation));
FASTSOD_STRUCT(BottleneckSizes, F(window), F(inputs), F(outputs));
FASTSOD_STRUCT(Strided, F(data), F(is_bfloat), F(strides));
FASTSOD_STRUCT(Picture, F(data), F(is_bytes), F(size));
FASTSOD_STRUCT(Tokens, F(data), F(image_stride), F(token_stride));
#undef F

namespace {

// Those that this processor has, of the features that fastsod/native/instruction_sets.py names.
std::vector<std::string> processor_features() {
  std::vector<std::string> names;
#define FASTSOD_FEATURE(name) \
  if (__builtin_cpu_supports(#name)) names.push_back(#name);
  FASTSOD_FEATURES
  return names;
}

// glibc returns each large freed block to the system, so a training step pays a page fault for
// every page of its activations. This makes the process keep them, for good.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, -1);
  mallopt(M_MMAP_MAX, 0);
  // It also asks for huge pages on the heap's next stretch, which stays untouched until it is used.
  rlimit addresses;
  if (getrlimit(RLIMIT_AS, &addresses) || addresses.rlim_cur != RLIM_INFINITY) return;
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = lesser<size_t>(size_t{1} << 32, sysconf(_SC_PHYS_PAGES) / 4 * page);
  if (void* stretch = aligned_alloc(page, bytes)) {
    madvise(stretch, bytes, MADV_HUGEPAGE);
    free(stretch);
  }
#endif
}

// A kernel for callers that may not have torch, and so should not start OpenMP's threads.
template <auto kKernel>
struct OnTeam;
template <class... Parameters, void (*kKernel)(Parameters...)>
struct OnTeam<kKernel> {
  static void call(Parameters... arguments) {
    const TeamScope scope(true);
    kKernel(arguments...);
  }
};

// Adds to `Calls` a method that records a call of the kernel. It takes all but the thread count.
template <class... Parameters, size_t... kIndex>
void record(py::class_<Calls>& type, const char* name, void (*kernel)(Parameters...),
            std::index_sequence<kIndex...>) {
  using All = std::tuple<std::decay_t<Parameters>...>;
  type.def(name, [kernel](Calls& calls, const py::args& values) {
    if (values.size() != sizeof...(kIndex)) throw py::type_error("wrong number of arguments");
    const std::tuple arguments{
        Argument<std::tuple_element_t<kIndex, All>>::from(values[kIndex])...};
    calls.add(
        [kernel, arguments](int threads) { kernel(std::get<kIndex>(arguments)..., threads); });
  });
}

template <class... Parameters>
void record(py::class_<Calls>& type, const char* name, void (*kernel)(Parameters...)) {
  record(type, name, kernel, std::make_index_sequence<sizeof...(Parameters) - 1>());
}

}  // namespace

PYBIND11_MODULE(FASTSOD_MODULE, module) {
  expose(module, "processor_features", processor_features);
  expose(module, "keep_freed_memory", keep_freed_memory);
  expose(module, "multiply_in_registers", multiply_in_registers);
  expose(module, "attention_forward", attention_forward);
  expose(module, "attention_backward", attention_backward);
  expose(module, "wgi_forward", wgi_forward);
  expose(module, "wgi_backward", wgi_backward);
  expose(module, "ranking_forward", ranking_forward);
  expose(module, "ranking_backward", ranking_backward);
  expose(module, "metrics", metrics);
  expose(module, "score_confusions", score_confusions);
  expose(module, "boundary_scores", boundary_scores);
  expose(module, "resize_levels", resize_levels);
  expose(module, "packed_filter_words", packed_filter_words);
  expose(module, "pack_filter", pack_filter);
  expose(module, "convolve", convolve);
  expose(module, "filter_gradient", filter_gradient);
  expose(module, "find_statistics", find_statistics);
  expose(module, "batch_norm_act", batch_norm_act);
  expose(module, "batch_norm_act_backward", batch_norm_act_backward);
  expose(module, "max_pool", max_pool);
  expose(module, "max_pool_backward", max_pool_backward);
  expose(module, "resample", resample);
  expose(module, "depthwise", depthwise);
  expose(module, "depthwise_backward", depthwise_backward);
  expose(module, "lstm_gates", lstm_gates);
  expose(module, "lstm_gates_backward", lstm_gates_backward);
  expose(module, "warp", warp);

  expose(module, "pack_filter_on_team", OnTeam<pack_filter>::call);
  expose(module, "shrink", OnTeam<shrink>::call);
  expose(module, "enlarge", OnTeam<enlarge>::call);
  expose(module, "apply_colour_rules", OnTeam<apply_colour_rules>::call);
  expose(module, "estimate_foreground", OnTeam<estimate_foreground>::call);
  expose(module, "composite", OnTeam<composite>::call);
  expose(module, "remove_regions", remove_regions);

  module.attr("MULTIPLIES_BFLOAT") = kMultipliesBfloat;
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::class_<Calls> calls(module, "Calls", py::module_local());
  calls.def(py::init())
      .def("side_by_side", &Calls::side_by_side)
      .def("time", &Calls::time, unlocked);
  module.def("run_calls", run_calls, unlocked);
#define FASTSOD_RECORD(kernel) record(calls, #kernel, kernel)
  FASTSOD_RECORD(convolve), FASTSOD_RECORD(depthwise);
  FASTSOD_RECORD(bottleneck), FASTSOD_RECORD(batch_norm_act), FASTSOD_RECORD(max_pool);
  FASTSOD_RECORD(resample), FASTSOD_RECORD(lstm_gates), FASTSOD_RECORD(elementwise);
  FASTSOD_RECORD(layer_norm), FASTSOD_RECORD(softmax), FASTSOD_RECORD(mean_over_pixels);
  FASTSOD_RECORD(attend_strided), FASTSOD_RECORD(wgi_forward);
  FASTSOD_RECORD(shrink), FASTSOD_RECORD(enlarge);
}

}  // namespace fastsod
