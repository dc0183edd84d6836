safelaunch_room(doctor ROOMS gpu host plan)
safelaunch_embed(safelaunch_doctor safelaunch::doctor::python_scripts ${CMAKE_CURRENT_SOURCE_DIR}/python *.py)
