safelaunch_room(model ROOMS util)
