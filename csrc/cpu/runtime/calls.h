// A Plan as it runs: kernel calls whose arguments are settled, all but the number of threads.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "cpu/core/parallel.h"

namespace fastsod {

class Calls {
 public:
  void add(std::function<void(int)> call) { calls_.push_back(std::move(call)); }

  // Adds one call that runs each of these on a thread of its own.
  void side_by_side(std::vector<Calls> lanes) {
    add([lanes = std::move(lanes)](int threads) {
      parallel_for(threads, lanes.size(), [&](int64_t lane) { lanes[lane].run(1); });
    });
  }

  void run(int threads) const {
    for (const auto& call : calls_) call(threads);
  }

  // Runs them on the team, and returns each one's seconds.
  std::vector<double> time(int threads) const {
    const TeamScope scope(true);
    std::vector<double> seconds;
    for (const auto& call : calls_) {
      const auto start = std::chrono::steady_clock::now();
      call(threads);
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }

 private:
  std::vector<std::function<void(int)>> calls_;
};

// Between torch's own layers, OpenMP's threads are spinning, and so are the ones to use.
inline void run_calls(const std::vector<const Calls*>& stretches, bool beside_torch, int threads) {
  const TeamScope scope(!beside_torch);
  for (const Calls* calls : stretches) calls->run(threads);
}

}  // namespace fastsod
