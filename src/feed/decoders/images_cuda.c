/* Decodes the crops of JPEGs on the CUDA cores; see gpu/baseline.cu. The staged memory has a run's
 * jobs, a flag for each, and then the scans. The CPU gets the images that the kernels refuse. */
#include "feed/decoders/workspace.h"
#include "feed/media/jpeg_file.h"

#define STAGED_BYTES (CUDA_FILE_MAX_BYTES + 2 * MIB)

/* Chroma is interpolated from this many pixels on either side. */
#define CHROMA_REACH 2

static baseline_axis plan_axis(uint32_t pixels, bool halves, image_span wanted)
{
    int side = halves ? 16 : 8;
    int first_mcu = MAX(wanted.start - CHROMA_REACH, 0) / side;
    int end = MIN(wanted.end + CHROMA_REACH, (int)pixels);
    return (baseline_axis){.pixels = (int)pixels,
                           .sampling = side / 8,
                           .mcus = ((int)pixels + side - 1) / side,
                           .first_pixel = wanted.start,
                           .pixel_count = wanted.end - wanted.start,
                           .first_mcu = first_mcu,
                           .mcu_count = (end + side - 1) / side - first_mcu};
}

/* The parts of an image's memory. */
typedef struct layout {
    baseline_axis x;
    baseline_axis y;
    uint64_t pitch;
    uint64_t scan_bytes; /* with the ends of the intervals, which come last */
    uint64_t tiles_bytes;
    uint64_t planes_bytes;
    uint64_t pixels_bytes;
} layout;

static layout lay_out(const workspace *w, uint32_t i)
{
    const image_facts *facts = &w->facts[i];
    const image_region *region = &w->images[i].region;
    layout l = {plan_axis(facts->width, facts->halves_x, region->x),
                plan_axis(facts->height, facts->halves_y, region->y)};
    uint64_t file_bytes = decode_input(w->job, i).size;
    uint64_t blocks = (uint64_t)l.x.mcu_count * (uint64_t)l.y.mcu_count *
                      (uint64_t)(l.x.sampling * l.y.sampling + 2);
    l.pitch = align_up(3 * align_up((uint64_t)l.x.pixel_count, 4), 16);
    l.scan_bytes = align_up(file_bytes, 16) + align_up(sizeof(uint32_t) * facts->intervals, 16);
    l.tiles_bytes =
        align_up(divide_up(file_bytes, BASELINE_TILE_BYTES) * sizeof(baseline_tile), IMAGE_ALIGN);
    l.planes_bytes = align_up(64 * blocks, IMAGE_ALIGN);
    l.pixels_bytes = align_up(l.pitch * (uint64_t)l.y.pixel_count, IMAGE_ALIGN);
    return l;
}

static uint64_t front_bytes(size_t count)
{
    return align_up(count * (sizeof(baseline_job) + sizeof(int)), 16);
}

static room measure(const workspace *w, uint32_t i)
{
    layout l = lay_out(w, i);
    return (room){front_bytes(1) + l.scan_bytes, l.tiles_bytes + l.planes_bytes + l.pixels_bytes};
}

/* `used` is where the image's memory starts, and afterwards where it ends. */
static bool stage_image(workspace *w, worker *own, uint32_t i, baseline_job *job, room *used)
{
    layout l = lay_out(w, i);
    slice file = decode_input(w->job, i);
    char *scan = own->staged.host + used->staged_bytes;
    if (used->staged_bytes + l.scan_bytes > own->staged.size ||
        !jpeg_read_baseline(file, job, (uint8_t *)scan, &own->interval_ends) ||
        job->intervals != w->facts[i].intervals) {
        return false;
    }
    uint64_t ends_at = align_up(job->scan_bits / 8, 16);
    memcpy(scan + ends_at, own->interval_ends.data, own->interval_ends.size);
    job->x = l.x;
    job->y = l.y;
    job->pitch = (unsigned)l.pitch;
    job->scan = own->memory.address + used->staged_bytes;
    job->interval_ends = job->scan + ends_at;
    job->tiles = worker_scratch(own) + used->scratch_bytes;
    job->planes = job->tiles + l.tiles_bytes;
    job->target = job->planes + l.planes_bytes;
    used->staged_bytes += l.scan_bytes;
    used->scratch_bytes += l.tiles_bytes + l.planes_bytes + l.pixels_bytes;
    image *im = &w->images[i];
    im->pixels = job->target;
    im->pitch = l.pitch;
    return true;
}

static tw_status decode(workspace *w, worker *own, image_run run, tw_error *error)
{
    TRY(worker_reserve(w, own, (room){STAGED_BYTES, run.room.scratch_bytes}, error));
    baseline_job *jobs = (void *)own->staged.host;
    int *refused = memset(jobs + run.count, 0, run.count * sizeof *refused);
    room used = {front_bytes(run.count)};
    unsigned count = 0;
    for (size_t k = 0; k < run.count; k++) {
        bool is_staged = stage_image(w, own, run.images[k], &jobs[count], &used);
        jobs[count].refused =
            own->staged.address + (uint64_t)((char *)&refused[k] - own->staged.host);
        w->images[run.images[k]].is_done = is_staged;
        count += is_staged;
    }
    if (count == 0) {
        return TW_OK;
    }
    TRY(gpu_copy_to_device(own->memory.address, jobs, used.staged_bytes, own->stream, error));
    TRY(baseline_launch(&w->shared->kernels, jobs, own->memory.address, count, own->stream, error));
    TRY(worker_resample(w, own, run, error));
    for (size_t k = 0; k < run.count; k++) {
        w->images[run.images[k]].is_done &= !refused[k];
    }
    return TW_OK;
}

const method_ops cuda_method = {"cuda", {STAGED_BYTES, SCRATCH_BYTES}, measure, decode};
