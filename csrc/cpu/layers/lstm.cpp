// An LSTM cell's gates in one pass. The backward pass works them out again.
#include "cpu/core/activation.h"
#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

struct Step {
  Vector write, forget, output, candidate, before, cell, squashed;
};

// Calls visit(step, offset in a state, offset in the gates, count) for each vector.
template <class Element, class Visit>
void for_steps(const void* gates, const void* cell, PixelSizes sizes, int threads, Visit visit) {
  const int64_t channels = sizes.channels;
  for_vectors(sizes, threads, [=](int64_t place, int64_t at, int64_t count) FASTSOD_INLINE {
    const int64_t first = 4 * (place - at) + at;
    const Element* own = static_cast<const Element*>(gates) + first;
    Step step{sigmoid(load(own, count)),
              sigmoid(load(own + channels, count)),
              sigmoid(load(own + 2 * channels, count)),
              tanh(load(own + 3 * channels, count)),
              cell ? load(static_cast<const Element*>(cell) + place, count) : Vector{},
              {},
              {}};
    step.cell = step.forget * step.before + step.write * step.candidate;
    step.squashed = tanh(step.cell);
    visit(step, place, first, count);
  });
}

}  // namespace

void lstm_gates(const void* gates, const void* cell, LstmState out, PixelSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    for_steps<Element>(gates, cell, sizes, threads,
                       [=](const Step& step, int64_t place, int64_t, int64_t count) FASTSOD_INLINE {
                         store(step.output * step.squashed,
                               static_cast<Element*>(out.hidden) + place, count);
                         store(step.cell, static_cast<Element*>(out.cell) + place, count);
                         store(step.output, static_cast<Element*>(out.output_gate) + place, count);
                       });
  });
}

void lstm_gates_backward(LstmState grads, const void* gates, const void* cell, void* grad_gates,
                         void* grad_cell, PixelSizes sizes, int threads) {
  with_element(sizes.is_bfloat, [&](auto element) {
    using Element = decltype(element);
    for_steps<Element>(
        gates, cell, sizes, threads,
        [=](const Step& step, int64_t place, int64_t first, int64_t count) FASTSOD_INLINE {
          const auto read = [=](const void* map) FASTSOD_INLINE {
            return map ? load(static_cast<const Element*>(map) + place, count) : Vector{};
          };
          const Vector by_hidden = read(grads.hidden);
          const Vector by_output = read(grads.output_gate) + by_hidden * step.squashed;
          const Vector by_cell =
              read(grads.cell) + by_hidden * step.output * (1 - step.squashed * step.squashed);
          const Vector by_gate[] = {by_cell * step.candidate * step.write * (1 - step.write),
                                    by_cell * step.before * step.forget * (1 - step.forget),
                                    by_output * step.output * (1 - step.output),
                                    by_cell * step.write * (1 - step.candidate * step.candidate)};
          for (int gate = 0; gate < 4; ++gate) {
            store(by_gate[gate], static_cast<Element*>(grad_gates) + first + gate * sizes.channels,
                  count);
          }
          store(by_cell * step.forget, static_cast<Element*>(grad_cell) + place, count);
        });
  });
}

}  // namespace fastsod
