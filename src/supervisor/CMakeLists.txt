safelaunch_room(supervisor
  ROOMS
    attempt
    coordination
    diagnosis
    doctor
    gpu
    plan
    probe
    process
    report
  LIBRARIES nlohmann_json::nlohmann_json)
