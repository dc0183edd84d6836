safelaunch_room(facts ROOMS policy)
