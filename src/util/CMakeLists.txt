safelaunch_room(util LIBRARIES fmt::fmt)
