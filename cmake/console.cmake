# Turns the console's files into two C strings, in the file ${CONSOLE}.
set(console_folder ${PROJECT_SOURCE_DIR}/src/server/admin/console)
set(CONSOLE ${PROJECT_BINARY_DIR}/console_files.c)

function(console_string name result)
  set(bytes "")
  foreach(file ${ARGN})
    file(READ ${console_folder}/${file} digits HEX)
    string(APPEND bytes ${digits})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${console_folder}/${file})
  endforeach()
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped ${bytes})
  set(${result} "const char ${name}[] = \"${escaped}\";" PARENT_SCOPE)
endfunction()

console_string(console_style style style.css)
console_string(console_script script sign.js api.js widgets.js preview.js browse.js overview.js
               main.js)
file(CONFIGURE OUTPUT ${CONSOLE} CONTENT "@style@\n@script@\n" @ONLY)
