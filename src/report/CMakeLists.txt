safelaunch_room(report ROOMS model LIBRARIES nlohmann_json::nlohmann_json)
