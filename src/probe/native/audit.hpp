#pragma once

#include "python_abi.hpp"

namespace safelaunch::native {

/// audit(callback, reads): has `callback(event, arguments)` run before Python changes a file, and with
/// `reads` also before it opens one to read. A hook in Python would run for every id() and every frame as
/// well.
PyObject* audit(PyObject* module, PyObject* arguments);

}  // namespace safelaunch::native
