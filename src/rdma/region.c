#include "rdma/ucx.h"

#include <sys/mman.h>

static tw_status pack_key(const rdma_region *r, buffer *key, tw_error *error)
{
    void *packed = NULL;
    size_t size = 0;
    TRY(ucx_check(ucx.ucp_rkey_pack(r->domain->context, r->handle, &packed, &size), "make a key",
                  error));
    buffer_set(key, (slice){packed, size});
    ucx.ucp_rkey_buffer_release(packed);
    return key->failed ? fail_memory(error) : TW_OK;
}

tw_status rdma_register(rdma_region *r, buffer *key, tw_error *error)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = pointer_to(r->address),
        .length = r->size,
        .flags = r->address ? 0 : UCP_MEM_MAP_ALLOCATE,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                (key ? UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE : 0U),
        .memory_type = r->on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
    };
    ucp_mem_h handle = NULL;
    TRY(ucx_check(ucx.ucp_mem_map(r->domain->context, &params, &handle),
                  "register memory, which `ulimit -l` limits", error));
    ucp_mem_attr_t facts = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucx.ucp_mem_query(handle, &facts);
    r->address = r->address ? r->address : (uintptr_t)facts.address;
    r->handle = handle;
    if (!r->on_gpu) {
        madvise(pointer_to(r->address), r->size, MADV_DONTFORK);
    }
    return key ? pack_key(r, key, error) : TW_OK;
}

void rdma_deregister(rdma_region *r)
{
    if (r->handle) {
        ucx.ucp_mem_unmap(r->domain->context, r->handle);
    }
    r->handle = NULL;
}

void rdma_retire(rdma_region *r)
{
    madvise(pointer_to(r->address), r->size, MADV_REMOVE);
    madvise(pointer_to(r->address), r->size, MADV_DONTNEED);
    r->handle = NULL;
}
