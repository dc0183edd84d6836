safelaunch_room(report ROOMS model watchdog LIBRARIES nlohmann_json::nlohmann_json)
