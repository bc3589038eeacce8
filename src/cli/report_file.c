#include "cli/report_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

bool report_is_stdout(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

/* A forgotten file name, as in `--csv *.csv`, must not cost the user a file of measurements. */
tw_status report_check(const char *path, const char *start, tw_error *error)
{
    struct stat info;
    if (!path || report_is_stdout(path) || stat(path, &info) != 0 || !S_ISREG(info.st_mode) ||
        info.st_size == 0) {
        return TW_OK;
    }
    char found[32] = "";
    FILE *file = start ? fopen(path, "re") : NULL;
    bool ours =
        file && fgets(found, sizeof found, file) && strncasecmp(found, start, strlen(start)) == 0;
    if (file) {
        fclose(file);
    }
    return ours ? TW_OK
                : fail(error, TW_INVALID, "%s exists, and %s; remove it, or name another", path,
                       start ? "is no earlier report" : "may have your changes");
}

tw_status report_open(const char *path, FILE **out, tw_error *error)
{
    *out = report_is_stdout(path) ? stdout : fopen(path, "we");
    return *out ? TW_OK : fail_errno(error, errno, "cannot create %s", path);
}

tw_status report_close(const char *path, FILE *out, tw_status status, tw_error *error)
{
    if (out != stdout && (ferror(out) | fclose(out)) && status == TW_OK) {
        return fail_errno(error, errno, "cannot write %s", path);
    }
    return status;
}
