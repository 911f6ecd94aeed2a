/* Prints what it learns through a PMI-2 client library. */
#include <assert.h>
#include <slurm/pmi2.h>
#include <stdio.h>

int main(void) {
    char job[64], key[16], value[64], next[64], leader[64], mapping[64];
    int spawned, size, rank, program, length, found, local[8];

    assert(PMI2_Init(&spawned, &size, &rank, &program) == PMI2_SUCCESS && !spawned);
    assert(PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);
    assert(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found) == PMI2_SUCCESS && found);

    sprintf(key, "key%d", rank);
    sprintf(value, "from %d", rank);
    assert(PMI2_KVS_Put(key, value) == PMI2_SUCCESS && PMI2_KVS_Fence() == PMI2_SUCCESS);
    sprintf(key, "key%d", (rank + 1) % size);
    assert(PMI2_KVS_Get(job, PMI2_ID_NULL, key, next, sizeof next, &length) == PMI2_SUCCESS);
    assert(PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", key, sizeof key, &length) != PMI2_SUCCESS);

    assert(PMI2_Info_GetNodeAttrIntArray("localRanks", local, 8, &length, &found) == PMI2_SUCCESS && found);
    if (rank == local[0])
        assert(PMI2_Info_PutNodeAttr("leader", value) == PMI2_SUCCESS);
    assert(PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1) == PMI2_SUCCESS && found);

    printf("rank %d of %d, %s, next %s, leader %s\n", rank, size, mapping, next, leader);
    return PMI2_Finalize();
}
