# Gives the targets deltastep::shared and deltastep::static.

get_filename_component(_deltastep_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET deltastep::shared)
  add_library(deltastep::shared SHARED IMPORTED)
  set_target_properties(deltastep::shared PROPERTIES
    IMPORTED_LOCATION "${_deltastep_prefix}/lib/libdeltastep_c.so.0"
    IMPORTED_SONAME libdeltastep_c.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_deltastep_prefix}/include")

  add_library(deltastep::static STATIC IMPORTED)
  set_target_properties(deltastep::static PROPERTIES
    IMPORTED_LOCATION "${_deltastep_prefix}/lib/libdeltastep_c.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_deltastep_prefix}/include"
    INTERFACE_LINK_LIBRARIES "dl;pthread;rt;util;m")
endif()

unset(_deltastep_prefix)
