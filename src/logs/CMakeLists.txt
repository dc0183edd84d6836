safelaunch_room(logs ROOMS model LIBRARIES PkgConfig::RE2 tomlplusplus::tomlplusplus)
safelaunch_embed(safelaunch_logs safelaunch::logs::builtin_signature_files
                 ${PROJECT_SOURCE_DIR}/policies/signatures *.toml)
