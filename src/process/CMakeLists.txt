safelaunch_room(process ROOMS model LIBRARIES ${SAFELAUNCH_BOOST_PROCESS} Threads::Threads)
# pidfd_open() needs Linux 5.3, and clusters run older kernels.
target_compile_definitions(safelaunch_process PRIVATE BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)
