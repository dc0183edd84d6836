cmake_minimum_required(VERSION 3.22)
project(safelaunch VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Most of the compile time goes to library headers, which a unity build reads once per room.
option(CMAKE_UNITY_BUILD "Compile each room as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
option(BUILD_TESTING "Build the unit tests" ON)
option(SAFELAUNCH_WERROR "Treat compiler warnings as errors" OFF)
option(SAFELAUNCH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(GNUInstallDirs)
include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Rooms.cmake)
include(cmake/Embed.cmake)

safelaunch_add_rooms()
add_subdirectory(launcher)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
