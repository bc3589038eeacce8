/* The table of `nvidia-smi --query-gpu=... --format=csv`, or of --query-remapped-rows. */
#include "fleet/input/table.h"
#include "fleet/input/tool_log.h"

static bool recognises(slice head)
{
    static const char *const fields[] = {"power.draw",           "power.limit",
                                         "temperature.gpu",      "memory.total",
                                         "memory.used",          "pci.bus_id",
                                         "pcie.link.",           "clocks.",
                                         "clocks_event_reasons", "clocks_throttle_reasons",
                                         "ecc.errors.",          "utilization.gpu",
                                         "remapped_rows.",       "name, uuid",
                                         "index, name"};
    slice start = {head.data, MIN(head.size, 2 * KIB)};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (log_has(start, fields[i]) && head.data[0] != '{') {
            return true;
        }
    }
    return false;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    static const char *const metrics[] = {"power.draw",
                                          "power.draw.average",
                                          "power.limit",
                                          "temperature.gpu",
                                          "clocks.current.sm",
                                          "memory.total",
                                          "pcie.link.width.current"};
    FILE *file = fmemopen((void *)log->text.data, log->text.size, "r");
    if (!file) {
        return fail_memory(error);
    }
    table_dialect dialect = {log->host.text, "gpu_model|gpu_name|name|gpu_type|gpu|model", metrics,
                             COUNT_OF(metrics)};
    tw_status status = fleet_read_dialect(log->fleet, file, &dialect, error);
    fclose(file);
    return status;
}

const tool nvidia_smi_tool = {"table", recognises, read_log};
