safelaunch_room(watchdog ROOMS model)
