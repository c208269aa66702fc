# Installs into `folder` the licence of everything that is compiled into a wheel or bundled with it.
function(tenon_install_licences folder)
  set(options COMPONENT python EXCLUDE_FROM_ALL)
  # These are Debian's and Ubuntu's places. Elsewhere a source install goes without, and tools/wheel.py refuses.
  foreach(package IN LISTS TENON_SYSTEM_LIBRARIES ITEMS libstdc++6)
    string(REGEX REPLACE "-dev$" "" name ${package})
    file(REAL_PATH /usr/share/doc/${package}/copyright text)
    install(FILES ${text} DESTINATION ${folder}/${name} OPTIONAL ${options})
  endforeach()
  # Those files refer to the long licences in place of quoting them.
  set(common Apache-2.0 GPL-3 LGPL-2.1 MPL-2.0)
  list(TRANSFORM common PREPEND /usr/share/common-licenses/)
  install(FILES ${common} DESTINATION ${folder}/common-licenses OPTIONAL ${options})

  foreach(package nanobind nvidia_nvtx onnx)
    list(TRANSFORM TENON_SITE_PACKAGES APPEND /${package}-*.dist-info/licenses/* OUTPUT_VARIABLE patterns)
    file(GLOB texts ${patterns})
    install(FILES ${texts} DESTINATION ${folder}/${package} ${options})
  endforeach()
endfunction()
