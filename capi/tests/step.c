// A single step from C: its values, its state, and every way to get an argument wrong.
//
// Usage: step GPU DUMP    (-1 is the CPU; it writes a recording to DUMP)

#include <deltastep.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, deltastep_last_error()), exit(1)))
#define OK(call) REQUIRE((call) == DELTASTEP_STATUS_OK)
#define FAILS(call, status, words) \
    REQUIRE((call) == DELTASTEP_STATUS_##status && strstr(deltastep_last_error(), words) != NULL)

// With these, SiLU and both norms do nothing, and a step is o = o/4 + v/2 for a v that is given times 32.
static const float KEY[4] = {1024.0f}, ZEROS[4] = {0.0f}, NORM[4] = {0x1p26f, 0x1p26f, 0x1p26f, 0x1p26f};
static const DeltastepStepWeights WEIGHTS = {.a_log = {ZEROS, 1, DELTASTEP_F32, 0},
                                             .norm_weight = {NORM, 4, DELTASTEP_F32, 0}};
static const DeltastepStepOptions OPTIONS = {
    .capacity = {.slots = 2, .recorded_steps = 20, .piece_tokens = 2},
    .heads = 1,
    .key_dim = 4,
    .norm_eps = 0x1p60f,
    .flags = DELTASTEP_STEP_NO_CONVOLUTION | DELTASTEP_STEP_GATE_NONE,
};

static float values[4], results[4];
static const DeltastepOutput OUTPUT = {results, 4, DELTASTEP_F32, 0};
static const DeltastepInput INPUTS[5] = {
    {KEY, 4, DELTASTEP_F32, 0},   {KEY, 4, DELTASTEP_F32, 0},   {values, 4, DELTASTEP_F32, 0},
    {ZEROS, 4, DELTASTEP_F32, 0}, {ZEROS, 1, DELTASTEP_F32, 0},
};

static const DeltastepInput *with_v(float v) {
    for (int i = 0; i < 4; i++) {
        values[i] = 32.0f * v;
        results[i] = NAN;
    }
    return INPUTS;
}

static float step(DeltastepOp *op, size_t slot, float v) {
    const DeltastepBatch batch = {&slot, 1, 1};
    OK(deltastep_step(op, &batch, with_v(v), 5, &OUTPUT, 1));
    return results[3];
}

static void state_can_be_saved_forked_undone_and_dropped(DeltastepOp *op, size_t snapshot_bytes) {
    unsigned char *snapshot = malloc(snapshot_bytes);
    size_t len;
    DeltastepSlotStatus status;
    bool has_ended = false;

    REQUIRE(step(op, 0, 2) == 1.0f);
    OK(deltastep_snapshot(op, 0, snapshot, snapshot_bytes, &len));
    FAILS(deltastep_snapshot(op, 0, snapshot, len - 1, &len), TOO_SMALL, "snapshot");
    REQUIRE(step(op, 0, 6) == 3.25f);
    OK(deltastep_undo(op, 0));
    FAILS(deltastep_undo(op, 0), NO_STEP, "undo");
    FAILS(deltastep_step(op, NULL, with_v(NAN), 5, &OUTPUT, 1), NON_FINITE, "slot 0");
    OK(deltastep_slot_status(op, 0, &status));
    REQUIRE(status.steps == 1 && status.failures == 1 && status.last_step_failed);
    OK(deltastep_fork(op, 0, 1));
    REQUIRE(step(op, 1, 4) == 2.25f);

    OK(deltastep_reset(op, 0));
    FAILS(deltastep_restore(op, 0, snapshot, len - 1), REFUSED, "cut off");
    OK(deltastep_restore(op, 0, snapshot, len));
    OK(deltastep_submit(op, NULL, with_v(100), 5));
    OK(deltastep_discard(op));
    FAILS(deltastep_poll(op, &OUTPUT, 1, &has_ended), NO_STEP, "submit");
    while (deltastep_submit(op, NULL, with_v(4), 5) == DELTASTEP_STATUS_BUSY) {
    }
    while (!has_ended) {
        OK(deltastep_poll(op, &OUTPUT, 1, &has_ended));
    }
    REQUIRE(results[0] == 2.25f);

    OK(deltastep_set_priority(op, 1));
    OK(deltastep_set_sm_limit(op, 1));
    OK(deltastep_set_timeout_us(op, 60000000));
    OK(deltastep_set_resident(op, 1000, 10000));
    OK(deltastep_submit(op, NULL, with_v(6), 5));
    OK(deltastep_wait(op, deltastep_now_us() + 60000000, &OUTPUT, 1));
    REQUIRE(results[0] == 3.5625f);
    OK(deltastep_set_resident(op, 0, 0));
    free(snapshot);
}

static void a_history_stops_at_its_limit_and_at_a_fault(DeltastepOp *op) {
    const float keys[16] = {1024, 0, 0, 0, 1024, 0, 0, 0, 1024, 0, 0, 0, 1024}, zeros[16] = {0};
    const float v[16] = {64, 64, 64, 64, 192, 192, 192, 192, 128, 128, 128, 128, NAN};
    const DeltastepInput inputs[5] = {
        {keys, 16, DELTASTEP_F32, 0},  {keys, 16, DELTASTEP_F32, 0}, {v, 16, DELTASTEP_F32, 0},
        {zeros, 16, DELTASTEP_F32, 0}, {zeros, 4, DELTASTEP_F32, 0},
    };
    float all[16] = {0};
    const DeltastepOutput output = {all, 16, DELTASTEP_F32, 0};
    DeltastepPrefill history = {.tokens = 4, .limit = 2};

    OK(deltastep_reset(op, 0));
    FAILS(deltastep_prefill(op, NULL, inputs, 5, &output, 1), BAD_ARGUMENT, "`prefill` is null");
    FAILS(deltastep_prefill(op, &history, inputs, 5, &OUTPUT, 1), BAD_ARGUMENT, "needs 16");
    OK(deltastep_prefill(op, &history, inputs, 5, &output, 1));
    REQUIRE(history.taken == 2 && all[3] == 1.0f && all[7] == 3.25f && all[11] == 0.0f);
    FAILS(deltastep_prefill(op, &history, inputs, 5, NULL, 0), NON_FINITE, "has taken 3 tokens");
    REQUIRE(history.taken == 3 && step(op, 0, 0) == 0.703125f);
}

static void the_fast_mode_is_asked_for_and_the_cpu_gets_the_exact_one(DeltastepDevice *device, int gpu) {
    DeltastepStepOptions options = OPTIONS;
    DeltastepFootprint sizes;
    DeltastepPrefill history = {.tokens = 1, .redone = 5};
    DeltastepOp *op;
    uint64_t mode = 9;

    options.capacity.prefill_mode = 2;
    FAILS(deltastep_step_footprint(&options, &sizes), BAD_ARGUMENT, "`prefill_mode`");
    options.capacity.prefill_mode = DELTASTEP_PREFILL_FAST;
    OK(deltastep_step_footprint(&options, &sizes));
    void *arena = malloc(sizes.host_bytes);
    OK(deltastep_step_open(device, &options, &WEIGHTS, arena, sizes.host_bytes, &op));
    FAILS(deltastep_prefill_mode(op, NULL), BAD_ARGUMENT, "`out` is null");
    OK(deltastep_prefill_mode(op, &mode));
    REQUIRE(mode == DELTASTEP_PREFILL_EXACT || (gpu != DELTASTEP_CPU && mode == DELTASTEP_PREFILL_FAST));
    OK(deltastep_prefill(op, &history, with_v(2), 5, &OUTPUT, 1));
    REQUIRE(history.taken == 1 && history.redone >= 5 && 0.99f < results[3] && results[3] < 1.01f);
    if (gpu == DELTASTEP_CPU) {
        FAILS(deltastep_enqueue_prefill(op, NULL, 0, 1, INPUTS, 5, &OUTPUT, 1), UNSUPPORTED, "GPU");
    } else {
        FAILS(deltastep_enqueue_prefill(op, NULL, 0, 3, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "from 1 to 2");
    }
    OK(deltastep_close(op));
    free(arena);
}

static void wrong_arguments_are_named(DeltastepOp *op, DeltastepDevice *device) {
    const size_t slots[2] = {7, 0};
    const DeltastepBatch far = {slots, 1, 1}, null = {NULL, 1, 1}, long_one = {slots + 1, 1, 2};
    const DeltastepOutput wrong[] = {
        {NULL, 4, DELTASTEP_F32, 0},    {results, 3, DELTASTEP_F32, 0},
        {results, 4, 9, 0},             {(char *)results + 1, 1, DELTASTEP_F32, 0},
        {values, 4, DELTASTEP_F32, 0},  {results, 4, DELTASTEP_F32, 8},
        {(void *)-4, SIZE_MAX, DELTASTEP_F32, 0},
    };
    const char *words[] = {"null", "needs 4", "dtype", "aligned", "overlap", "stride", "length"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        FAILS(deltastep_step(op, NULL, INPUTS, 5, &wrong[i], 1), BAD_ARGUMENT, words[i]);
    }
    FAILS(deltastep_step(NULL, NULL, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "`op` is null");
    FAILS(deltastep_step((DeltastepOp *)device, NULL, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "`op`");
    FAILS(deltastep_step(op, NULL, NULL, 5, &OUTPUT, 1), BAD_ARGUMENT, "`inputs` is null");
    FAILS(deltastep_step(op, NULL, INPUTS, 4, &OUTPUT, 1), BAD_ARGUMENT, "q, k, v");
    FAILS(deltastep_step(op, NULL, INPUTS, 5, NULL, 0), BAD_ARGUMENT, "one tensor");
    FAILS(deltastep_step(op, &far, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "slot 7");
    FAILS(deltastep_step(op, &null, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "`slots` is null");
    FAILS(deltastep_step(op, &long_one, INPUTS, 5, &OUTPUT, 1), BAD_ARGUMENT, "`tokens`");
    FAILS(deltastep_slot_status(op, 0, NULL), BAD_ARGUMENT, "`out` is null");
    FAILS(deltastep_set_launch_limit(op, 1 << 20), UNSUPPORTED, "no model");
    FAILS(deltastep_set_resident(op, 0, 5), BAD_ARGUMENT, "idle");
    FAILS(deltastep_device_close(device), IN_USE, "ops");
    REQUIRE(strcmp(deltastep_status_text(DELTASTEP_STATUS_IN_USE), "in use") == 0);
    REQUIRE(strcmp(deltastep_status_text(-1), "unknown status") == 0);
}

int main(int count, char **words) {
    REQUIRE(count == 3 && deltastep_version()[0] != '\0' && deltastep_last_error()[0] == '\0');
    static unsigned char device_memory[DELTASTEP_DEVICE_BYTES + 1];
    const int gpu = atoi(words[1]);
    DeltastepDevice *device;
    FAILS(deltastep_device_open(99, device_memory, DELTASTEP_DEVICE_BYTES, &device), NO_DEVICE, "");
    FAILS(deltastep_device_open(gpu, device_memory, 8, &device), TOO_SMALL, "has 8 bytes");
    FAILS(deltastep_device_open(gpu, NULL, DELTASTEP_DEVICE_BYTES, &device), BAD_ARGUMENT, "`memory`");
    REQUIRE(device == NULL);
    OK(deltastep_device_open(gpu, device_memory + 1, DELTASTEP_DEVICE_BYTES, &device));

    DeltastepFootprint sizes;
    DeltastepStepOptions newer = OPTIONS;
    newer.reserved[7] = 1;
    FAILS(deltastep_step_footprint(&newer, &sizes), BAD_ARGUMENT, "`reserved`");
    OK(deltastep_step_footprint(&OPTIONS, &sizes));

    // Exactly the footprint, at an odd address and with no contents, so that a memory checker has a hold.
    const size_t bytes = gpu == DELTASTEP_CPU ? sizes.host_bytes : sizes.cuda_host_bytes;
    unsigned char *arena = malloc(bytes + 1), *ring = malloc(sizes.recording_bytes);
    char needed[32];
    DeltastepOp *op;
    snprintf(needed, sizeof needed, "needs %zu", bytes);
    FAILS(deltastep_step_open(device, &OPTIONS, &WEIGHTS, arena + 1, bytes - 1, &op), TOO_SMALL, needed);
    FAILS(deltastep_step_open(device, &OPTIONS, NULL, arena + 1, bytes, &op), BAD_ARGUMENT, "`weights`");
    OK(deltastep_step_open(device, &OPTIONS, &WEIGHTS, arena + 1, bytes, &op));

    OK(deltastep_record(op, 1, &WEIGHTS, ring, sizes.recording_bytes));
    FAILS(deltastep_record(op, 0, &WEIGHTS, ring, sizes.recording_bytes), BAD_ARGUMENT, "still lent");
    OK(deltastep_stop_recording(op));
    OK(deltastep_record(op, 0, &WEIGHTS, ring, sizes.recording_bytes));
    wrong_arguments_are_named(op, device);
    state_can_be_saved_forked_undone_and_dropped(op, sizes.snapshot_bytes);
    a_history_stops_at_its_limit_and_at_a_fault(op);
    the_fast_mode_is_asked_for_and_the_cpu_gets_the_exact_one(device, gpu);
    OK(deltastep_stop_recording(op));
    FILE *dump = fopen(words[2], "wb");
    REQUIRE(dump != NULL && fwrite(ring, sizes.recording_bytes, 1, dump) == 1 && fclose(dump) == 0);

    OK(deltastep_close(op));
    FAILS(deltastep_close(op), BAD_ARGUMENT, "not open");
    OK(deltastep_device_close(device));
    free(ring);
    free(arena);
    puts("the step works from C");
    return 0;
}
