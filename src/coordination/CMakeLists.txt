safelaunch_room(coordination ROOMS util LIBRARIES Boost::headers Threads::Threads)
