// The kernels' own threads, which serve Plans, scoring, and builds without OpenMP.
#pragma once

#include <cstdint>

namespace fastsod {

struct Tasks {
  int64_t count;
  void (*run)(const void* context, int64_t index);  // must not throw
  const void* context;
};

// Runs them on the caller and on up to `threads` - 1 helpers. Each thread starts on its own stretch
// of the tasks, so that it meets the same part of a map in layer after layer, and then takes what
// the others have left. A caller that finds the helpers taken works alone.
void run_on_team(int threads, Tasks tasks);

// While one lives, this thread's kernels use the team, and not OpenMP.
class TeamScope {
 public:
  explicit TeamScope(bool is_wanted) : before_(is_active) { is_active = is_wanted; }
  ~TeamScope() { is_active = before_; }
  static inline thread_local bool is_active = false;

 private:
  bool before_;
};

}  // namespace fastsod
