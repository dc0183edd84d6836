safelaunch_room(supervisor
  ROOMS
    attempt
    coordination
    diagnosis
    plan
    process
    report
  LIBRARIES nlohmann_json::nlohmann_json)
