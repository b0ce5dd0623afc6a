// Steps the cart-pole's policy with a deadline, in static memory.
//
//   cc policy.c $(pkg-config --cflags --libs deltastep) -o policy && ./policy cartpole.dstep

#include <deltastep.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEADLINE_US = 2000 };

static unsigned char file[64 << 10], image_memory[DELTASTEP_IMAGE_BYTES];
static unsigned char device_memory[DELTASTEP_DEVICE_BYTES], arena[256 << 10];

static void check(DeltastepStatus status) {
    if (status != DELTASTEP_STATUS_OK) {
        fprintf(stderr, "%s: %s\n", deltastep_status_text(status), deltastep_last_error());
        exit(2);
    }
}

int main(int count, char **words) {
    FILE *stream = count == 2 ? fopen(words[1], "rb") : NULL;
    if (stream == NULL) {
        fputs("usage: policy IMAGE\n", stderr);
        return 2;
    }
    size_t len = fread(file, 1, sizeof file, stream);
    fclose(stream);

    DeltastepImage *image;
    DeltastepDevice *device;
    DeltastepOp *policy;
    DeltastepModelOptions options = {0};
    float scratch[2 + 1];
    check(deltastep_image_open(file, len, image_memory, sizeof image_memory, &image));
    if (deltastep_device_open(0, device_memory, sizeof device_memory, &device) != DELTASTEP_STATUS_OK) {
        check(deltastep_device_open(DELTASTEP_CPU, device_memory, sizeof device_memory, &device));
    }
    check(deltastep_model_open(device, image, &options, arena, sizeof arena, &policy));
    check(deltastep_model_check_rollout(policy, image, 0, scratch, 2 + 1));

    float positions[2] = {0.0f, 0.0f}, force = 0.0f;
    const DeltastepInput input = {positions, 2, DELTASTEP_F32, 0};
    const DeltastepOutput output = {&force, 1, DELTASTEP_F32, 0};
    for (int period = 0; period < 10; period++) {
        positions[1] += 0.002f;  // The pole tips to the right, so the cart must go after it.
        uint64_t deadline_us = deltastep_now_us() + DEADLINE_US;
        DeltastepStatus status = deltastep_submit(policy, NULL, &input, 1);
        if (status == DELTASTEP_STATUS_OK) {
            status = deltastep_wait(policy, deadline_us, &output, 1);
        }
        // In each of these cases the last force holds, and the policy forgets this reading.
        if (status == DELTASTEP_STATUS_LATE) {
            check(deltastep_discard(policy));
        } else if (status != DELTASTEP_STATUS_BUSY && status != DELTASTEP_STATUS_NON_FINITE) {
            check(status);
        }
    }
    printf("the force is %.3f N\n", force);

    check(deltastep_close(policy));
    check(deltastep_device_close(device));
    return force > 0.0f ? 0 : 1;
}
