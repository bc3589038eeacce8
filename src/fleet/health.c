#include "fleet/health.h"

#include "record/cell.h"

const health_problem health_problems[HEALTH_COUNT] = {
    {"wrong_result", "computed a wrong result"},
    {"remap_failed", "has bad memory that cannot be repaired (row remapping failed)"},
    {"failed", "failed a test"},
    {"fp8_mismatch", "computed a wrong FP8 product"},
    {"ecc_uncorrected", "had memory errors that ECC could not correct"},
    {"remap_pending", "has bad memory that waits for a reset (row remapping is pending)"},
    {"xid", "made the driver report an error (XID)"},
    {"nvlink_errors", "had errors on its NVLink connections"},
    {"braked", "was slowed down by its hardware, as when the power supply is weak"},
    {"hot", "slowed down because of heat"},
    {"incomplete", "has a test that did not finish"},
    {"pcie_replays", "had to send data again over PCIe"},
    {"ecc_corrected", "had memory errors that ECC corrected"},
    {"ecc_off", "has ECC turned off"},
    {"power_lowered", "has a power limit below its default"},
    {"clocks_set", "is held back by a clock setting"},
    {"tool_warning", "got a warning from a test"},
};

health_set health_named(slice word)
{
    for (health_kind kind = 0; kind < HEALTH_COUNT; kind++) {
        if (cell_names_match(word, slice_of(health_problems[kind].word))) {
            return HEALTH_BIT(kind);
        }
    }
    return 0;
}
