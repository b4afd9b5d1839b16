#include "cpu/core/team.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "cpu/simd/lanes.h"

namespace fastsod {
namespace {

// Long enough to bridge the gaps between a network's layers, and between calls in a loop.
constexpr std::chrono::microseconds kSpin{200};
constexpr int kPausesPerYield = 64;

// One thread waits here for what another does: spinning at first, and then asleep.
class Bell {
 public:
  template <class Condition>
  void wait(Condition is_met) {
    std::chrono::steady_clock::time_point deadline{};
    for (bool is_first = true;; is_first = false) {
      for (int pauses = 0; pauses < kPausesPerYield; ++pauses, isa::pause()) {
        if (is_met()) return;
      }
      const auto now = std::chrono::steady_clock::now();
      if (is_first) deadline = now + kSpin;
      if (now > deadline) break;
      std::this_thread::yield();  // Where cores are short, whoever has work gets this one.
    }
    std::unique_lock lock(mutex_);
    is_asleep_ = true;
    woken_.wait(lock, is_met);
    is_asleep_ = false;
  }

  // Call it after making the condition true.
  void ring() {
    if (!is_asleep_) return;
    mutex_.lock(), mutex_.unlock();  // The sleeper has now either seen the change, or is waiting.
    woken_.notify_one();
  }

 private:
  std::atomic<bool> is_asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
};

enum State { kIdle, kOffered, kWorking };

// A thread's place in the team. The caller's is the first.
struct alignas(128) Member {
  std::atomic<State> state{kIdle};
  std::atomic<int64_t> next{0};  // in its stretch
  int64_t end = 0;
  int team_size = 0;
  Tasks tasks{};
  alignas(64) Bell offer, completion;
};

class Team {
 public:
  std::atomic<bool> is_taken{false};

  void run(int threads, Tasks tasks) {
    const int size = grow(int(lesser<int64_t>(lesser(threads, kMostThreads), tasks.count)));
    for (int place = 0; place < size; ++place) {
      Member& member = *members_[place];
      member.next.store(tasks.count * place / size, std::memory_order_relaxed);
      member.end = tasks.count * (place + 1) / size;
      member.team_size = size, member.tasks = tasks;
    }
    for (int place = 1; place < size; ++place) {
      members_[place]->state = kOffered;
      members_[place]->offer.ring();
    }
    work(0);
    // A helper that has not started is not waited for: it may be asleep, or without a core.
    for (int place = 1; place < size; ++place) {
      Member& member = *members_[place];
      if (State offered = kOffered; !member.state.compare_exchange_strong(offered, kIdle)) {
        member.completion.wait([&] { return member.state == kIdle; });
      }
    }
  }

 private:
  static constexpr int kMostThreads = 1024;

  void work(int place) {
    const Tasks tasks = members_[place]->tasks;
    for (int turn = 0, size = members_[place]->team_size; turn < size; ++turn) {
      Member& owner = *members_[(place + turn) % size];
      while (owner.next.load(std::memory_order_relaxed) < owner.end) {
        const int64_t index = owner.next.fetch_add(1, std::memory_order_relaxed);
        if (index < owner.end) tasks.run(tasks.context, index);
      }
    }
  }

  [[noreturn]] void serve(int place) {
    Member& own = *members_[place];
    while (true) {
      own.offer.wait([&] { return own.state == kOffered; });
      if (State offered = kOffered; !own.state.compare_exchange_strong(offered, kWorking)) continue;
      work(place);
      own.state = kIdle;
      own.completion.ring();
    }
  }

  // Returns how many threads there are, up to `wanted`: the system may refuse to start more.
  int grow(int wanted) {
    if (size_ >= wanted) return wanted;
    sigset_t all, before;  // Helpers inherit the mask, and so take none of the host's signals.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; size_ < wanted; ++size_) {
        if (!members_[size_]) members_[size_] = &storage_.emplace_back();
        if (size_ > 0) std::thread(&Team::serve, this, size_).detach();
      }
    } catch (const std::system_error&) {
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return size_;
  }

  std::deque<Member> storage_;
  Member* members_[kMostThreads] = {};
  int size_ = 0;
};

// It is never freed, since its threads outlive static objects. A forked child has none of them, and
// starts a team of its own.
Team* team = [] {
  pthread_atfork(nullptr, nullptr, [] { team = new Team; });
  return new Team;
}();

}  // namespace

void run_on_team(int threads, Tasks tasks) {
  Team& own = *team;
  if (own.is_taken.exchange(true, std::memory_order_acquire)) {
    for (int64_t index = 0; index < tasks.count; ++index) tasks.run(tasks.context, index);
    return;
  }
  own.run(threads, tasks);
  own.is_taken.store(false, std::memory_order_release);
}

}  // namespace fastsod
