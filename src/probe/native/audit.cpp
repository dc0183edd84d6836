#include "audit.hpp"

#include <fcntl.h>

#include <cstring>
#include <initializer_list>

namespace safelaunch::native {
namespace {

PyObject* audit_callback = nullptr;
/// Of the interpreter that the callback belongs to.
PyObject* audited_modules = nullptr;
int audits_reads = 0;

bool is_wanted(const char* event, PyObject* arguments) {
  if (std::strcmp(event, "open") == 0) {
    PyObject* number = PyTuple_GetItem(arguments, 2);
    const long flags = number != nullptr ? PyLong_AsLong(number) : -1;
    if (flags == -1) PyErr_Clear();
    return (flags & O_ACCMODE) == O_RDONLY ? audits_reads != 0 : (flags & O_APPEND) == 0;
  }
  if (event[0] != 'o' && event[0] != 's') return false;
  for (const char* name : {"os.rename", "os.remove", "os.truncate", "os.mkdir", "shutil.rmtree"}) {
    if (std::strcmp(event, name) == 0) return true;
  }
  return false;
}

int on_audit_event(const char* event, PyObject* arguments, void* /*data*/) {
  if (!is_wanted(event, arguments) || Py_IsInitialized() == 0 || PyImport_GetModuleDict() != audited_modules)
    return 0;
  // What the callback lets through, such as KeyboardInterrupt, is meant for the script.
  PyObject* result = PyObject_CallFunction(audit_callback, "sO", event, arguments);
  Py_DecRef(result);
  return result != nullptr ? 0 : -1;
}

}  // namespace

PyObject* audit(PyObject* /*module*/, PyObject* arguments) {
  const bool is_first = audit_callback == nullptr;
  if (PyArg_ParseTuple(arguments, "Op", &audit_callback, &audits_reads) == 0) return nullptr;
  Py_IncRef(audit_callback);
  audited_modules = PyImport_GetModuleDict();
  if (is_first && PySys_AddAuditHook(on_audit_event, nullptr) != 0) return nullptr;
  return Py_BuildValue("");
}

}  // namespace safelaunch::native
