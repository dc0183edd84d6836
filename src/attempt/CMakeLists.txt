safelaunch_room(attempt ROOMS model)
