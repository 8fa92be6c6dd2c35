/* A stand-in for libnvidia-ml.so.1 with two GPUs. The variable FAULT says what is wrong with the first. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9, TIMEOUT = 10, LOST = 15, UNKNOWN = 999 };
typedef unsigned long long u64;
typedef intptr_t Gpu; /* Its index plus one. */
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Gpu gpu; u64 type, data; unsigned gpu_instance, compute_instance; } Event;

static int is(const char *fault) { return strstr(getenv("FAULT"), fault) != NULL; }
static int has(Gpu gpu, const char *fault) { return gpu == 1 && is(fault); }

int nvmlInitWithFlags(unsigned flags) { return is("no-driver") ? NO_DRIVER : OK; }
const char *nvmlErrorString(int code) { return "shim error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) {
    *gpu = index + 1;
    return has(*gpu, "no-handle") ? UNKNOWN : OK;
}
int nvmlDeviceGetName(Gpu gpu, char *name, unsigned size) { snprintf(name, size, "Shim H100"); return OK; }
int nvmlDeviceGetMemoryInfo(Gpu gpu, Memory *memory) {
    if (has(gpu, "hang")) sleep(600);
    *memory = (Memory){80ULL << 30, 1ULL << 29, (80ULL << 30) - (1ULL << 29)};
    return has(gpu, "lost") ? LOST : OK;
}

#ifndef OLD_DRIVER
enum { MIG_DEVICE = 100 }; /* The first GPU's devices are this handle and the next. */
typedef struct { unsigned version; u64 total, reserved, free, used; } MemoryV2;
int nvmlDeviceGetMemoryInfo_v2(Gpu gpu, MemoryV2 *memory) {
    if (has(gpu, "hang")) sleep(600);
    u64 total = gpu >= MIG_DEVICE ? 40ULL << 30 : 80ULL << 30, reserved = gpu >= MIG_DEVICE ? 0 : 1ULL << 28;
    *memory = (MemoryV2){memory->version, total, reserved, 1ULL << 29, total - reserved - (1ULL << 29)};
    return has(gpu, "lost") ? LOST : OK;
}
int nvmlDeviceGetMigMode(Gpu gpu, unsigned *now, unsigned *pending) { *now = *pending = has(gpu, "mig"); return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Gpu gpu, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu gpu, unsigned index, Gpu *device) {
    *device = MIG_DEVICE + index;
    return index < 2 ? OK : NOT_FOUND;
}
int nvmlDeviceGetIndex(Gpu gpu, unsigned *index) { *index = gpu - 1; return OK; }
int nvmlDeviceGetUUID(Gpu gpu, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%d", (int)gpu); return OK; }
int nvmlDeviceGetComputeRunningProcesses_v3(Gpu gpu, unsigned *count, Process *processes) {
    *count = 1;
    if (!processes) return TOO_SMALL;
    *processes = (Process){4242, 79ULL << 30};
    return OK;
}
int nvmlDeviceGetTotalEccErrors(Gpu gpu, int type, int counter, u64 *count) {
    int uncorrected_and_volatile = type == 1 && counter == 0;
    *count = uncorrected_and_volatile ? 2 * has(gpu, "ecc") : 99;
    return has(gpu, "unsupported") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetRemappedRows(Gpu gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 1;
    *pending = has(gpu, "remap-pending");
    *failed = has(gpu, "remap-failed");
    return OK;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu gpu, u64 *reasons) {
    int power_cap = 0x04, thermal = 0x40;
    *reasons = power_cap | (has(gpu, "hot") || (gpu == 2 && is("other-warm")) ? thermal : 0);
    return OK;
}
int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *rates) { rates[0] = has(gpu, "idle") ? 0 : 90; return OK; }
int nvmlDeviceGetCurrPcieLinkGeneration(Gpu gpu, unsigned *now) { *now = has(gpu, "gen1") ? 1 : 5; return OK; }
int nvmlDeviceGetMaxPcieLinkGeneration(Gpu gpu, unsigned *best) { *best = 5; return OK; }
int nvmlDeviceGetCurrPcieLinkWidth(Gpu gpu, unsigned *now) { *now = has(gpu, "narrow") ? 4 : 16; return OK; }
int nvmlDeviceGetMaxPcieLinkWidth(Gpu gpu, unsigned *best) { *best = 16; return OK; }

static u64 watched;
int nvmlEventSetCreate(intptr_t *set) { *set = 1; return OK; }
int nvmlDeviceRegisterEvents(Gpu gpu, u64 types, intptr_t set) { watched |= types; return OK; }
int nvmlEventSetWait_v2(intptr_t set, Event *event, unsigned milliseconds) {
    static int delivered;
    const char *xid = strstr(getenv("FAULT"), "xid=");
    if (!xid || !(watched & 8) || delivered++) return TIMEOUT;
    *event = (Event){1, 8, atoi(xid + 4)};
    return OK;
}
#endif
