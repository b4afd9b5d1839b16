// Exposes kernels to Python, which has checked their arguments. A pointer comes as a tensor, a
// dense array, an address or None, and a struct as any object with its fields
// (fastsod/native/structs.py).
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>
#include <type_traits>
#include <vector>

#include "common/metrics.h"
#include "common/ranking.h"

namespace fastsod {

namespace py = pybind11;

// Names are made once and kept: making a string takes longer than looking it up.
#define FASTSOD_ATTRIBUTE(object, name)                             \
  [&] {                                                             \
    static const py::handle key = PyUnicode_InternFromString(name); \
    return py::getattr(object, key);                                \
  }()

template <class T>
struct Argument {
  static T from(py::handle value) { return value.cast<T>(); }
};

template <class T>
struct Argument<T*> {
  static T* from(py::handle value) {
    if (value.is_none()) return nullptr;
    if (PyLong_Check(value.ptr())) return reinterpret_cast<T*>(value.cast<uintptr_t>());
    if (PyObject_CheckBuffer(value.ptr())) {
      Py_buffer view;
      if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_C_CONTIGUOUS)) throw py::error_already_set();
      void* data = view.buf;
      PyBuffer_Release(&view);
      return static_cast<T*>(data);
    }
    return from(FASTSOD_ATTRIBUTE(value, "data_ptr")());
  }
};

template <class T>
struct Argument<std::vector<T>> {
  static std::vector<T> from(py::handle values) {
    std::vector<T> items;
    for (const py::handle value : values) items.push_back(Argument<T>::from(value));
    return items;
  }
};

// FASTSOD_STRUCT(Size, FASTSOD_FIELD(height), FASTSOD_FIELD(width)) lets kernels take a Size.
#define FASTSOD_FIELD(name) \
  result.name = Argument<decltype(result.name)>::from(FASTSOD_ATTRIBUTE(value, #name))
#define FASTSOD_STRUCT(Struct, ...)        \
  template <>                              \
  struct Argument<Struct> {                \
    static Struct from(py::handle value) { \
      Struct result{};                     \
      __VA_ARGS__;                         \
      return result;                       \
    }                                      \
  }

#define F FASTSOD_FIELD
FASTSOD_STRUCT(ImagePair, F(pred), F(mask), F(height), F(width));
FASTSOD_STRUCT(Protocol, F(weighted_f), F(normalise), F(matlab));
FASTSOD_STRUCT(RankingSizes, F(batch), F(pixels), F(pairs));
#undef F

template <class>
using Handle = py::handle;

// The kernel runs without the interpreter lock.
template <class Result, class... Parameters>
void expose(py::module_& module, const char* name, Result (*kernel)(Parameters...)) {
  module.def(name, [kernel](Handle<Parameters>... values) {
    const std::tuple<std::decay_t<Parameters>...> arguments{
        Argument<std::decay_t<Parameters>>::from(values)...};
    const py::gil_scoped_release unlocked;
    return std::apply(kernel, arguments);
  });
}

}  // namespace fastsod
