add_executable(power_cuts EXCLUDE_FROM_ALL disk.c history.c main.c model.c workload.c)
target_link_libraries(power_cuts PRIVATE core)

if(TW_TESTS)
  set_target_properties(power_cuts PROPERTIES EXCLUDE_FROM_ALL OFF)
  # In the last three, a commit's sync fails before a compaction or a kill, and a new store's before a retry.
  foreach(seed 0 5 9 11 89)
    add_test(NAME power_cuts_${seed} COMMAND power_cuts 1 ${seed})
  endforeach()

  add_test(NAME power_cuts_in_history COMMAND power_cuts 1 1000001)

  # The check must notice the loss of each kind of sync.
  foreach(pattern *.seg */segments *-wal */catalog.db */files/* */files */store */live)
    add_test(NAME without_syncs_of_${pattern} COMMAND power_cuts 5000 0 ${pattern})
    set_tests_properties(without_syncs_of_${pattern} PROPERTIES PASS_REGULAR_EXPRESSION
                                                                "FAILED: seed [0-9]+, call")
  endforeach()
  add_test(NAME without_syncs_of_a_drive COMMAND power_cuts 5000 1000000 */tensorwell-????????)
  set_tests_properties(without_syncs_of_a_drive PROPERTIES PASS_REGULAR_EXPRESSION
                                                           "FAILED: seed [0-9]+, call")
endif()
