// Exposes kernels to Python. Python passes a pointer as an integer address and a struct of sizes as
// a tuple; it has checked both.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <type_traits>
#include <vector>

#include "common/elementary.h"

namespace fastsod {

template <class T, class = void>
struct Argument {
  using Python = T;
  static T convert(T value) { return value; }
};

template <class T>
struct Argument<T*> {
  using Python = uintptr_t;
  static T* convert(uintptr_t address) { return reinterpret_cast<T*>(address); }
};

// A struct whose every member is 64 bits wide.
template <class T>
struct Argument<T, std::enable_if_t<std::is_aggregate_v<T>>> {
  using Python = std::array<uint64_t, sizeof(T) / 8>;
  static T convert(const Python& members) { return same_bits<T>(members); }
};

template <class T>
struct Argument<const std::vector<T>&> {
  using Python = std::vector<typename Argument<T>::Python>;
  static std::vector<T> convert(const Python& items) {
    std::vector<T> converted;
    for (const auto& item : items) converted.push_back(Argument<T>::convert(item));
    return converted;
  }
};

template <class Result, class... Parameters>
void expose(pybind11::module_& module, const char* name, Result (*kernel)(Parameters...)) {
  module.def(
      name,
      [kernel](const typename Argument<Parameters>::Python&... arguments) {
        return kernel(Argument<Parameters>::convert(arguments)...);
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}

}  // namespace fastsod
