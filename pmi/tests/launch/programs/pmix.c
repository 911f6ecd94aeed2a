/* Reads the next rank's value through a PMIx client, after a fence that collects data or one that does not. */
#include <assert.h>
#include <pmix.h>
#include <stdio.h>

int main(int argc, char **argv) {
    bool collect = argc > 1 && !strcmp(argv[1], "collect");
    pmix_proc_t self, all, next, ends[2];
    pmix_value_t mine, *size, *theirs, *host;
    pmix_info_t fence, get;

    assert(PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS);
    all = next = ends[0] = ends[1] = self;
    all.rank = PMIX_RANK_WILDCARD;
    assert(PMIx_Get(&all, PMIX_JOB_SIZE, NULL, 0, &size) == PMIX_SUCCESS);
    next.rank = (self.rank + 1) % size->data.uint32;

    mine = (pmix_value_t){.type = PMIX_UINT32, .data.uint32 = 100 + self.rank};
    assert(PMIx_Put(PMIX_GLOBAL, "value", &mine) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
    PMIx_Info_load(&fence, PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
    assert(PMIx_Fence(&all, 1, &fence, 1) == PMIX_SUCCESS);
    /* Collected data must be on this node already. */
    PMIx_Info_load(&get, PMIX_IMMEDIATE, &collect, PMIX_BOOL);
    assert(PMIx_Get(&next, "value", &get, 1, &theirs) == PMIX_SUCCESS);
    assert(PMIx_Get(&next, PMIX_HOSTNAME, NULL, 0, &host) == PMIX_SUCCESS);
    printf("%u from %s\n", theirs->data.uint32, host->data.string);

    ends[0].rank = 1;
    ends[1].rank = size->data.uint32 - 1;
    if (self.rank == ends[0].rank || self.rank == ends[1].rank)
        assert(PMIx_Fence(ends, 2, NULL, 0) == PMIX_SUCCESS);
    assert(PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS);
    return PMIx_Finalize(NULL, 0);
}
