# safelaunch_embed(TARGET FUNCTION BASE_DIR GLOB...) compiles text files into TARGET, behind
#   std::span<const safelaunch::util::EmbeddedFile> FUNCTION();
# which the caller declares. Files are sorted by their name relative to BASE_DIR.
function(safelaunch_embed target function base)
  list(TRANSFORM ARGN PREPEND ${base}/)
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${base} ${ARGN})
  set(entries "")
  foreach(name IN LISTS names)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${base}/${name})
    file(READ ${base}/${name} text)
    string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  string(REGEX MATCH "^(.*)::([^:]+)$" _ ${function})
  set(namespace ${CMAKE_MATCH_1})
  set(short_name ${CMAKE_MATCH_2})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded_${short_name}.cpp)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.cpp.in ${source} @ONLY)
  target_sources(${target} PRIVATE ${source})
  # Kept apart so that a change to the data does not recompile the room.
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# safelaunch_worker_library(TARGET NAME SOURCES INCLUDER) builds NAME.so from SOURCES, for INCLUDER, a source of
# TARGET, to embed. It finds the file's path in WORKER_LIBRARY_FILE.
function(safelaunch_worker_library target name sources includer)
  # Loaded into workers, so it takes none of our flags, sanitizers or libraries with it.
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES PREFIX "" UNITY_BUILD OFF)
  target_compile_options(${name} PRIVATE -fno-sanitize=all -fno-exceptions)
  target_link_options(${name} PRIVATE -fno-sanitize=all -s LINKER:--as-needed)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})

  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name}.so)
  add_dependencies(${target} ${name})
  set_source_files_properties(${includer} PROPERTIES
    COMPILE_DEFINITIONS WORKER_LIBRARY_FILE="${file}"
    OBJECT_DEPENDS ${file}
    SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
