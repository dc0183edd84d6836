safelaunch_room(plan ROOMS model)
