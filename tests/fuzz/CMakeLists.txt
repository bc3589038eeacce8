add_executable(fuzz EXCLUDE_FROM_ALL main.c addresses.c browsers.c datasets.c images.c measured.c requests.c stored.c tables.c media.c
               ${PROJECT_SOURCE_DIR}/python/native/footer.c)
target_link_libraries(fuzz PRIVATE core program)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer -Wl,--wrap=crc32c_feed)
