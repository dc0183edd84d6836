safelaunch_room(host ROOMS model)
