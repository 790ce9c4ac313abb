# Writes FILES to OUTPUT as the table that src/jit/embedded.h declares.
set(arrays "")
set(rows "")
foreach(path IN LISTS FILES)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(MAKE_C_IDENTIFIER ${path} name)
  string(APPEND arrays "static const unsigned char ${name}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${path}\", (const char *)${name}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"jit/embedded.h\"\n${arrays}"
     "const bsp_embedded_file bsp_embedded_files[] = {\n${rows}    {0, 0}};\n")
