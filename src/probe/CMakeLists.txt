safelaunch_room(probe ROOMS process LIBRARIES nlohmann_json::nlohmann_json)
safelaunch_embed(safelaunch_probe safelaunch::probe::python_files ${CMAKE_CURRENT_SOURCE_DIR}/python *.py _safelaunch/*.py)

# Loaded into workers, so it takes none of our flags, sanitizers or libraries with it.
add_library(crash_trace MODULE native/crash_trace.cpp)
set_target_properties(crash_trace PROPERTIES PREFIX "" UNITY_BUILD OFF)
target_compile_options(crash_trace PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(crash_trace PRIVATE -fno-sanitize=all -s LINKER:--as-needed)
target_link_libraries(crash_trace PRIVATE ${CMAKE_DL_LIBS})

set(crash_trace_file ${CMAKE_CURRENT_BINARY_DIR}/crash_trace.so)
add_dependencies(safelaunch_probe crash_trace)
set_source_files_properties(install.cpp PROPERTIES
  COMPILE_DEFINITIONS CRASH_TRACE_FILE="${crash_trace_file}"
  OBJECT_DEPENDS ${crash_trace_file}
  SKIP_UNITY_BUILD_INCLUSION ON)
