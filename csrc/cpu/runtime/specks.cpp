// Connected regions of an opacity map, found run by run, and the removal of the insignificant ones.
#include <algorithm>

#include "cpu/layers/maps.h"

namespace fastsod {
namespace {

struct Run {
  int64_t begin, end;  // offsets into the map
  int64_t parent;
  int64_t mass = 0;  // the sum of its levels; at a root, of its region's, like `peak`
  uint8_t peak = 0;
};

int64_t root_of(std::vector<Run>& runs, int64_t index) {
  while (runs[index].parent != index) index = runs[index].parent = runs[runs[index].parent].parent;
  return index;
}

// The first offset from `at` whose level is, or is not, `ground`.
int64_t find_edge(const uint8_t* map, int64_t at, int64_t end, uint8_t ground, bool is_ground) {
  if (is_ground) {
    const void* found = memchr(map + at, ground, end - at);
    return found ? static_cast<const uint8_t*>(found) - map : end;
  }
  for (constexpr int kBlock = 64; at + kBlock <= end; at += kBlock) {
    uint8_t differs = 0;
    for (int i = 0; i < kBlock; ++i) differs |= map[at + i] ^ ground;
    if (differs) break;
  }
  while (at < end && map[at] == ground) ++at;
  return at;
}

// The regions, joined at corners too, of pixels that are not `ground`. Levels count from that.
std::vector<Run> find_regions(const uint8_t* map, Size size, uint8_t ground) {
  std::vector<Run> runs;
  for (int64_t y = 0, above = 0; y < size.height; ++y) {
    const int64_t end = (y + 1) * size.width, own_first = runs.size();
    for (int64_t at = y * size.width; (at = find_edge(map, at, end, ground, false)) < end;) {
      const int64_t index = runs.size();
      Run run{at, find_edge(map, at, end, ground, true), index};
      for (; at < run.end; ++at) {
        run.mass += map[at] ^ ground, run.peak = greater<uint8_t>(run.peak, map[at] ^ ground);
      }
      runs.push_back(run);
      while (above < own_first && runs[above].end + size.width < run.begin) ++above;
      for (int64_t other = above; other < own_first && runs[other].begin + size.width <= run.end;
           ++other) {
        Run& root = runs[root_of(runs, other)];
        if (root.parent == index) continue;
        runs[index].mass += root.mass, runs[index].peak = greater(runs[index].peak, root.peak);
        root.parent = index;
      }
    }
    above = own_first;
  }
  return runs;
}

}  // namespace

void remove_regions(uint8_t* map, Size size, int64_t ground, int64_t least_peak,
                    double least_mass) {
  std::vector<Run> runs = find_regions(map, size, ground);
  for (size_t index = 0; index < runs.size(); ++index) {
    const Run& root = runs[root_of(runs, index)];
    if (root.peak < least_peak || root.mass < least_mass) {
      std::fill(map + runs[index].begin, map + runs[index].end, ground);
    }
  }
}

}  // namespace fastsod
