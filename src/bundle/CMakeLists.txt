find_package(ZLIB QUIET)
safelaunch_require(ZLIB_FOUND "zlib (zlib1g-dev)")
safelaunch_room(bundle ROOMS logs LIBRARIES ZLIB::ZLIB nlohmann_json::nlohmann_json)
