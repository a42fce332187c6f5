# Puts the report's styles, scripts and Chart.js into its page, and the page into a source file.
# That happens while configuring, so that clang-tidy finds the file without a build.
set(page_folder ${PROJECT_SOURCE_DIR}/fr_dump/output/html/page)
file(GLOB page_styles CONFIGURE_DEPENDS ${page_folder}/*.css)
file(GLOB page_scripts CONFIGURE_DEPENDS ${page_folder}/*.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${page_folder}/page.html ${page_styles} ${page_scripts} ${CHART_JS})

function(contprof_join_files variable)
  set(all "")
  foreach(path IN LISTS ARGN)
    file(READ ${path} text)
    string(APPEND all "${text}\n")
  endforeach()
  string(TOLOWER "${all}" lower)
  if(lower MATCHES "</script|</style|<!--")
    message(FATAL_ERROR "${CMAKE_MATCH_0} would end its element early. It is in one of: ${ARGN}")
  endif()
  set(${variable} "${all}" PARENT_SCOPE)
endfunction()

function(contprof_write_page output)
  contprof_join_files(styles ${page_styles})
  contprof_join_files(scripts ${page_scripts})
  contprof_join_files(library ${CHART_JS})
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" library "${library}")
  if(library MATCHES "Chart\\.js v[12]\\.")
    message(WARNING "${CHART_JS} is older than version 3, so reports will have tables but no "
                    "charts. Set CHART_JS to the chart.min.js or chart.umd.js of a later one.")
    set(library "")
  endif()
  file(READ ${page_folder}/page.html page)
  string(REPLACE "{{styles}}" "${styles}" page "${page}")
  string(REPLACE "{{scripts}}" "${scripts}" page "${page}")
  string(REPLACE "{{library}}" "${library}" page "${page}")
  file(WRITE ${output}.new
       "#include \"fr_dump/output/html/report.h\"\n\n"
       "std::string_view contprof::html::page_template() {\n"
       "  static constexpr char kPage[] = R\"contprof_page(${page})contprof_page\";\n"
       "  return {kPage, sizeof kPage - 1};\n"
       "}\n")
  file(COPY_FILE ${output}.new ${output} ONLY_IF_DIFFERENT)
endfunction()

contprof_write_page(${PROJECT_BINARY_DIR}/report_page.cpp)
target_sources(contprof_output PRIVATE ${PROJECT_BINARY_DIR}/report_page.cpp)
