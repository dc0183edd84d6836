#pragma once

#include "python_abi.hpp"

// Batches are written here because Python would take most of the time that a step may cost.

namespace safelaunch::native {

/// share(): a descriptor of a new record, for the caller to send and close, and a view of its header.
/// Python's own mmap keeps a descriptor, and at the exit closes whatever has that number by then.
PyObject* share(PyObject* module, PyObject* arguments);

/// For a forked child, which then finds zeros in the place of its parent's record.
void leave_record();

/// begin_batch(dataset, indices): makes it the batch in use, as one that is still loading. Returns its
/// number.
PyObject* begin_batch(PyObject* module, PyObject* arguments);

/// finish_batch(number, data, Tensor): adds the shapes of its tensors. Returns its samples, which without
/// indices are the first tensor's first size.
PyObject* finish_batch(PyObject* module, PyObject* arguments);

}  // namespace safelaunch::native
