#include "base/ranks.h"

#include "base/text.h"

/* From torchrun and DeepSpeed, Open MPI, MPICH and Intel MPI, MVAPICH, and Cray's PALS. */
static const char *const launcher_variables[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                                 "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE",
                                                 "PALS_LOCAL_SIZE"};

/* 0 for what is no number. */
static uint64_t number_in(slice text)
{
    uint64_t number = 0;
    return text_number(text, &number) ? MIN(number, UINT32_MAX) : 0;
}

static uint64_t number_named(const char *variable)
{
    const char *text = text_variable(variable);
    return text ? number_in(slice_of(text)) : 0;
}

/* The list "2(x3),1" means three nodes with two tasks each, and then a node with one. */
static uint64_t slurm_tasks(void)
{
    const char *list = text_variable("SLURM_STEP_TASKS_PER_NODE");
    uint64_t node = number_named("SLURM_NODEID");
    for (slice rest = slice_of(list ? list : ""); rest.size > 0;) {
        slice group = text_cut(&rest, ',');
        uint64_t tasks = number_in(text_cut(&group, '('));
        uint64_t nodes = text_skip(&group, "x") ? number_in(text_cut(&group, ')')) : 1;
        if (node < nodes) {
            return tasks;
        }
        node -= nodes;
    }
    return number_named("SLURM_NTASKS_PER_NODE");
}

local_ranks local_ranks_count(void)
{
    uint64_t tasks = slurm_tasks();
    tasks = MAX(tasks, 1);
    uint64_t ranks = tasks;
    for (size_t i = 0; i < COUNT_OF(launcher_variables); i++) {
        uint64_t told = number_named(launcher_variables[i]);
        ranks = MAX(ranks, told);
    }
    uint64_t chosen = number_named("TENSORWELL_LOCAL_RANKS");
    ranks = chosen ? chosen : ranks;
    return (local_ranks){ranks, divide_up(ranks, tasks)};
}
