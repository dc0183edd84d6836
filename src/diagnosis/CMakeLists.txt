safelaunch_room(diagnosis ROOMS model logs watchdog)
