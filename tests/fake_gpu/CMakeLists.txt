# Stand-ins for the hardware, in fake_gpu/ beside bin/, where the integration tests look for them.
set(folder ${PROJECT_BINARY_DIR}/fake_gpu)

add_library(fake_nvml SHARED fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
target_include_directories(fake_nvml PRIVATE ${PROJECT_BINARY_DIR}/rooms/gpu)
target_link_libraries(fake_nvml PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(fake_nvml PRIVATE -O0)
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK libnvidia-ml.so.1 ${folder}/libcuda.so.1 SYMBOLIC)

add_executable(fake_selftest fake_device.cpp ${PROJECT_SOURCE_DIR}/selftest/main.cpp)
set_target_properties(fake_selftest PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
target_include_directories(fake_selftest PRIVATE ${PROJECT_SOURCE_DIR}/selftest)
