safelaunch_room(model ROOMS util)
safelaunch_embed(safelaunch_model safelaunch::model::variable_lists ${PROJECT_SOURCE_DIR}/policies/variables *.txt)
