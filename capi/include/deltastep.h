// The C interface of deltastep. Generated from capi/src by `cargo xtask header`. Do not edit.
//
// Memory. The caller lends it all, with any alignment and contents. A handle lives in the memory that
// it was opened with, which must stay in place and untouched until the handle is closed. No call
// allocates on the heap; those that open something also have the GPU's driver allocate.
//
// Arguments. Null pointers, lengths, types and closed handles are checked. Any other pointer must be
// valid for the length that comes with it. Start each struct as all zeros, which are its defaults.
//
// Threads. A device and an image may be used by any number of threads at once. An op may move between
// threads, but takes one call at a time: a second gets DELTASTEP_STATUS_IN_USE. Nothing may use a handle
// while it is being closed. No call is safe in a signal handler.

#ifndef DELTASTEP_H
#define DELTASTEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// In the place of a GPU's number: the CPU, which gives the same bits.
#define DELTASTEP_CPU -1

// The memory that a device takes, in every release.
#define DELTASTEP_DEVICE_BYTES 4096

// The memory that an image's handle takes, in every release.
#define DELTASTEP_IMAGE_BYTES 2048

// A language model also takes embeddings.
#define DELTASTEP_WITH_EMBEDDINGS 1

// It gives its hidden state.
#define DELTASTEP_WITH_HIDDEN 2

// It gives logits, as it does if it is to give nothing else.
#define DELTASTEP_WITH_LOGITS 4

// It gives a token that is sampled on the device.
#define DELTASTEP_WITH_SAMPLING 8

// The same, and it takes a mask of the tokens that are allowed.
#define DELTASTEP_WITH_MASK 16

// A prefill has the bits of stepping, on any device.
#define DELTASTEP_PREFILL_EXACT 0

// It works in f16 on the tensor cores, from Orin on, and is close to those. Other devices get the exact mode.
#define DELTASTEP_PREFILL_FAST 1

// Gated DeltaNet and not KDA: one decay for each head, and SiLU as the output's gate.
#define DELTASTEP_STEP_GDN 1

// No convolution.
#define DELTASTEP_STEP_NO_CONVOLUTION 2

// Twice the sigmoid as the strength of a write.
#define DELTASTEP_STEP_NEGATIVE_EIGENVALUES 4

// No gate on the output, and so no z. At most one of the three gates is named.
#define DELTASTEP_STEP_GATE_NONE 8

// The sigmoid as the gate.
#define DELTASTEP_STEP_GATE_SIGMOID 16

// SiLU as the gate.
#define DELTASTEP_STEP_GATE_SILU 32

// `float`.
#define DELTASTEP_F32 0

// The upper 16 bits of a `float`.
#define DELTASTEP_BF16 1

// IEEE 754's 16-bit float, CUDA's `__half`.
#define DELTASTEP_F16 2

// `uint32_t`, for token ids.
#define DELTASTEP_U32 3

// How a call ended. Later releases may add codes. `deltastep_last_error` has the details.
typedef enum DeltastepStatus {
  // It succeeded.
  DELTASTEP_STATUS_OK = 0,
  // An argument is wrong. Nothing has changed.
  DELTASTEP_STATUS_BAD_ARGUMENT = 1,
  // The memory that was lent is too small. The message names the size.
  DELTASTEP_STATUS_TOO_SMALL = 2,
  // An image, a snapshot or a rollout is damaged, foreign or does not match. Nothing has changed.
  DELTASTEP_STATUS_REFUSED = 3,
  // A step met a NaN or an overflow. The slots that failed keep their state; the others have stepped.
  DELTASTEP_STATUS_NON_FINITE = 4,
  // The same for an attention cache that has no room.
  DELTASTEP_STATUS_CACHE_FULL = 5,
  // The step has missed its deadline and goes on. Wait again, or discard it.
  DELTASTEP_STATUS_LATE = 6,
  // The last step is still running. Try again.
  DELTASTEP_STATUS_BUSY = 7,
  // The GPU did not finish in time. If that was a step, it goes on, as a late one does.
  DELTASTEP_STATUS_TIMEOUT = 8,
  // A barrier did not open in time. Every slot keeps its state.
  DELTASTEP_STATUS_STALLED = 9,
  // There is no step to take, discard or undo.
  DELTASTEP_STATUS_NO_STEP = 10,
  // The device or the op cannot do that.
  DELTASTEP_STATUS_UNSUPPORTED = 11,
  // There is no such GPU, or no driver that will do. The CPU still works.
  DELTASTEP_STATUS_NO_DEVICE = 12,
  // The driver has no memory to give.
  DELTASTEP_STATUS_OUT_OF_MEMORY = 13,
  // A call of the driver failed. Restore or reset the slots that were being changed.
  DELTASTEP_STATUS_DRIVER = 14,
  // The GPU's context is lost. Close everything, and restore a snapshot on a new device or the CPU.
  DELTASTEP_STATUS_CONTEXT_LOST = 15,
  // Another thread is using the op, or a device that is to be closed still has ops.
  DELTASTEP_STATUS_IN_USE = 16,
  // A bug in deltastep. Close the op.
  DELTASTEP_STATUS_INTERNAL = 17,
} DeltastepStatus;

// Where ops run.
typedef struct DeltastepDevice DeltastepDevice;

// A file that `deltastep pack` wrote, and whose checksums are right. It needs no closing.
typedef struct DeltastepImage DeltastepImage;

// A model or a single step on a device, with the state of each of its slots.
typedef struct DeltastepOp DeltastepOp;

// The sequences of one call. Null in its place means one token of slot 0.
typedef struct DeltastepBatch {
  // No slot comes twice. Each tensor is `[slot_count, tokens, width]`.
  const size_t *slots;
  size_t slot_count;
  // Of each slot. A step takes 1.
  size_t tokens;
} DeltastepBatch;

// Elements to read, row by row. With a length of 0 it is left out.
typedef struct DeltastepInput {
  // In host memory, but for `deltastep_enqueue` and `deltastep_enqueue_prefill`.
  const void *data;
  // In elements.
  size_t len;
  // `DELTASTEP_F32` or one of its like.
  uint32_t dtype;
  // From one row's start to the next's, in elements; only in device memory. 0 leaves no gaps.
  uint32_t row_stride;
} DeltastepInput;

// Elements to write, described in the same way. They overlap no other tensor of their call.
typedef struct DeltastepOutput {
  void *data;
  size_t len;
  uint32_t dtype;
  uint32_t row_stride;
} DeltastepOutput;

// What a language model reads in one call.
typedef struct DeltastepFeed {
  // Token ids as `DELTASTEP_U32`, or their embeddings as `DELTASTEP_F32`.
  struct DeltastepInput rows;
  // Optional, as `DELTASTEP_U32`: for each row, a bit for each token that may be sampled.
  struct DeltastepInput mask;
  // With the token's place in its sequence, it decides each draw.
  uint64_t seed;
  // 0 is greedy.
  float temperature;
  // 0 means 1, which keeps all.
  float top_p;
  // 0 keeps all.
  size_t top_k;
  uint64_t reserved[4];
} DeltastepFeed;

// Where its results go, a row for each that it reads. Each is optional, and needs its flag.
typedef struct DeltastepResults {
  struct DeltastepOutput hidden;
  struct DeltastepOutput logits;
  // As `DELTASTEP_U32`.
  struct DeltastepOutput tokens;
  uint64_t reserved[4];
} DeltastepResults;

// What an image says of itself.
typedef struct DeltastepImageInfo {
  // Its SHA-256, as its header states it.
  uint8_t identity[32];
  // The number of token ids, or 0 for a policy.
  size_t vocabulary;
  // The tokens that fill its caches, or 0 if it can run for ever.
  size_t context;
  size_t input_count;
  size_t output_count;
  // What `deltastep_model_footprint` borrows.
  size_t planning_bytes;
  uint64_t reserved[8];
} DeltastepImageInfo;

// One of an image's inputs or outputs.
typedef struct DeltastepPort {
  // In UTF-8, with a NUL.
  char name[128];
  // Its elements for each token.
  size_t width;
  uint32_t dtype;
} DeltastepPort;

// What an op has room for.
typedef struct DeltastepCapacity {
  // The sequences that it keeps the state of. 0 means 1, here and in the next two.
  size_t slots;
  // The most slots in one call.
  size_t batch;
  // The most tokens of each in one call of a model.
  size_t tokens;
  // Unless 0, makes room for a flight recorder, whose memory is then sized for so many steps.
  size_t recorded_steps;
  // Unless 0, makes room for a prefill of any length, which runs in pieces of up to so many tokens.
  size_t piece_tokens;
  // `DELTASTEP_PREFILL_EXACT` or `DELTASTEP_PREFILL_FAST`. `deltastep_prefill_mode` tells which it gets.
  uint64_t prefill_mode;
  uint64_t reserved[2];
} DeltastepCapacity;

// The choices that are fixed when a model is opened.
typedef struct DeltastepModelOptions {
  struct DeltastepCapacity capacity;
  // The tokens that each attention cache holds, or 0 for the image's own number.
  size_t context;
  // For a language model: `DELTASTEP_WITH_LOGITS` and its like, or'ed together.
  uint32_t flags;
  // For a policy: bit i makes it take input i as f16.
  uint32_t f16_inputs;
  // The same for bf16.
  uint32_t bf16_inputs;
  uint64_t reserved[8];
} DeltastepModelOptions;

// The memory that an op takes. Sizes may change between releases.
typedef struct DeltastepFootprint {
  // What to open it with, on any device.
  size_t host_bytes;
  // What is enough on a GPU.
  size_t cuda_host_bytes;
  // What the GPU's driver allocates on the device.
  uint64_t device_bytes;
  // What it allocates on the host.
  size_t pinned_bytes;
  // The largest snapshot of a slot.
  size_t snapshot_bytes;
  // What to give `deltastep_record`.
  size_t recording_bytes;
  uint64_t reserved[8];
} DeltastepFootprint;

// Many tokens on their way into a slot. The capacity needs `piece_tokens`.
typedef struct DeltastepPrefill {
  size_t slot;
  // All of them. Each tensor has a row for every one, taken or not.
  size_t tokens;
  // Unless 0, the most that one call takes. Call again until `taken` is `tokens`.
  size_t limit;
  // Each call goes on from here, and counts on. After a failure too, the slot has taken just so many.
  size_t taken;
  // Each call adds the tokens that it took in the exact mode, after their piece had failed in the fast one.
  size_t redone;
  uint64_t reserved[3];
} DeltastepPrefill;

// What has happened to a slot since it was last reset.
typedef struct DeltastepSlotStatus {
  // Steps that committed, and were not undone.
  uint64_t steps;
  // Steps that met a value that was not finite, or a full cache.
  uint64_t failures;
  bool last_step_failed;
  bool cache_was_full;
  uint64_t reserved[4];
} DeltastepSlotStatus;

// A step's weights, in host memory. C counts the channels of q, k and v.
typedef struct DeltastepStepWeights {
  // `[H]`.
  struct DeltastepInput a_log;
  // `[V]`.
  struct DeltastepInput norm_weight;
  // `[C, W]`, if there is a convolution.
  struct DeltastepInput conv_weight;
  // Optional: `[C]`.
  struct DeltastepInput conv_bias;
  // Optional: `[H, K]`, or for Gated DeltaNet `[H]`.
  struct DeltastepInput dt_bias;
  // Optional: `[H, V]`.
  struct DeltastepInput gate_bias;
  uint64_t reserved[8];
} DeltastepStepWeights;

// A step's sizes and options. Its inputs are q, k, v, g, beta and z, of any types of float.
typedef struct DeltastepStepOptions {
  struct DeltastepCapacity capacity;
  // H, the value heads.
  size_t heads;
  // K, the channels of a key head.
  size_t key_dim;
  // 0 means H.
  size_t key_heads;
  // V. 0 means K.
  size_t value_dim;
  // W. 0 means 4.
  size_t taps;
  // 0 means 1e-5.
  float norm_eps;
  // KDA's negative bound on the logarithm of the decay, or 0 for none.
  float lower_bound;
  // `DELTASTEP_STEP_GDN` and its like, or'ed together.
  uint32_t flags;
  // The type of the `[H, V]` output.
  uint32_t output_dtype;
  uint64_t reserved[8];
} DeltastepStepOptions;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *deltastep_version(void);

// The reading of `CLOCK_MONOTONIC`, on which deadlines lie.
uint64_t deltastep_now_us(void);

// Steps a batch, and waits for its outputs. The tensors come in the order of the op's ports.
enum DeltastepStatus deltastep_step(struct DeltastepOp *op,
                                    const struct DeltastepBatch *batch,
                                    const struct DeltastepInput *inputs,
                                    size_t input_count,
                                    const struct DeltastepOutput *outputs,
                                    size_t output_count);

// Copies the inputs, starts the step, and returns while a GPU works. Follow it with `deltastep_poll`,
// `deltastep_wait` or `deltastep_discard`.
enum DeltastepStatus deltastep_submit(struct DeltastepOp *op,
                                      const struct DeltastepBatch *batch,
                                      const struct DeltastepInput *inputs,
                                      size_t input_count);

// Writes the outputs of the submitted step, if it has ended, and says whether it has.
enum DeltastepStatus deltastep_poll(struct DeltastepOp *op,
                                    const struct DeltastepOutput *outputs,
                                    size_t output_count,
                                    bool *has_ended);

// Polls, spinning, until the step has ended or `deltastep_now_us` has reached `deadline_us`.
enum DeltastepStatus deltastep_wait(struct DeltastepOp *op,
                                    uint64_t deadline_us,
                                    const struct DeltastepOutput *outputs,
                                    size_t output_count);

// Drops the submitted step, so that its slots keep the state from before it. This does not wait.
enum DeltastepStatus deltastep_discard(struct DeltastepOp *op);

// Puts one step on a `cudaStream_t`, over tensors in device memory, and returns at once. A CUDA graph
// can capture it.
//
// Until the step has run, the tensors stay valid, nothing else writes the inputs or touches the
// outputs, and the op gets no call but one that enqueues on the same stream. A slot that fails keeps its
// state, and its outputs are meaningless: `deltastep_slot_status` tells, once the stream is done.
enum DeltastepStatus deltastep_enqueue(struct DeltastepOp *op,
                                       void *stream,
                                       const struct DeltastepBatch *batch,
                                       const struct DeltastepInput *inputs,
                                       size_t input_count,
                                       const struct DeltastepOutput *outputs,
                                       size_t output_count);

// Steps a language model, and waits for its results. Those may be null.
enum DeltastepStatus deltastep_decode(struct DeltastepOp *op,
                                      const struct DeltastepBatch *batch,
                                      const struct DeltastepFeed *feed,
                                      const struct DeltastepResults *results);

// As `deltastep_submit`, for a language model.
enum DeltastepStatus deltastep_submit_decode(struct DeltastepOp *op,
                                             const struct DeltastepBatch *batch,
                                             const struct DeltastepFeed *feed);

// As `deltastep_poll`, for a language model.
enum DeltastepStatus deltastep_poll_decode(struct DeltastepOp *op,
                                           const struct DeltastepResults *results,
                                           bool *has_ended);

// As `deltastep_wait`, for a language model.
enum DeltastepStatus deltastep_wait_decode(struct DeltastepOp *op,
                                           uint64_t deadline_us,
                                           const struct DeltastepResults *results);

// Opens the GPU with this number, or `DELTASTEP_CPU`, in `DELTASTEP_DEVICE_BYTES` of memory. A GPU is used
// through its primary context, as the CUDA runtime and TensorRT use it.
enum DeltastepStatus deltastep_device_open(int32_t gpu,
                                           void *memory,
                                           size_t memory_bytes,
                                           struct DeltastepDevice **out);

// Closes a device, once its ops have been.
enum DeltastepStatus deltastep_device_close(struct DeltastepDevice *device);

// Verifies the image in `bytes`, and opens it in `DELTASTEP_IMAGE_BYTES` of memory. The bytes must not
// change while it is used. A model needs neither once it is open.
enum DeltastepStatus deltastep_image_open(const void *bytes,
                                          size_t len,
                                          void *memory,
                                          size_t memory_bytes,
                                          struct DeltastepImage **out);

// Checks that the identity is the SHA-256 of the image's contents. Against a forgery, then compare it
// with one that you trust.
enum DeltastepStatus deltastep_image_verify_identity(const struct DeltastepImage *image);

// Describes an image.
enum DeltastepStatus deltastep_image_info(const struct DeltastepImage *image,
                                          struct DeltastepImageInfo *out);

// Describes the input with this number, from 0.
enum DeltastepStatus deltastep_image_input(const struct DeltastepImage *image,
                                           size_t index,
                                           struct DeltastepPort *out);

// Describes the output with this number, from 0.
enum DeltastepStatus deltastep_image_output(const struct DeltastepImage *image,
                                            size_t index,
                                            struct DeltastepPort *out);

// Says whether a token ends a reply.
enum DeltastepStatus deltastep_image_is_stop_token(const struct DeltastepImage *image,
                                                   uint32_t token,
                                                   bool *out);

// Works out a model's memory, in the image's `planning_bytes` of `scratch`. The memory that the model
// is to have will do for that.
enum DeltastepStatus deltastep_model_footprint(const struct DeltastepImage *image,
                                               const struct DeltastepModelOptions *options,
                                               void *scratch,
                                               size_t scratch_bytes,
                                               struct DeltastepFootprint *out);

// Does all set-up: copies the weights, loads the kernels, and runs a step that it throws away.
enum DeltastepStatus deltastep_model_open(const struct DeltastepDevice *device,
                                          const struct DeltastepImage *image,
                                          const struct DeltastepModelOptions *options,
                                          void *memory,
                                          size_t memory_bytes,
                                          struct DeltastepOp **out);

// Holds a policy to the rollout that `pack --check` left in its image, in a slot that it resets.
// `scratch` has room for all inputs and outputs of one step. The policy takes the image's own types.
enum DeltastepStatus deltastep_model_check_rollout(struct DeltastepOp *op,
                                                   const struct DeltastepImage *image,
                                                   size_t slot,
                                                   float *scratch,
                                                   size_t scratch_len);

// Closes an op, once a step that is still running has ended. Its memory, and its recorder's, is the
// caller's again.
enum DeltastepStatus deltastep_close(struct DeltastepOp *op);

// Tells the mode that its prefills run in: that of its capacity if the device has it, and else the exact one.
enum DeltastepStatus deltastep_prefill_mode(struct DeltastepOp *op,
                                            uint64_t *out);

// Takes a policy or a step through a history. Give no outputs if none is wanted.
enum DeltastepStatus deltastep_prefill(struct DeltastepOp *op,
                                       struct DeltastepPrefill *prefill,
                                       const struct DeltastepInput *inputs,
                                       size_t input_count,
                                       const struct DeltastepOutput *outputs,
                                       size_t output_count);

// Takes a language model through a prompt. The mask and the results are those of the last token alone,
// and the results may be null.
enum DeltastepStatus deltastep_prefill_prompt(struct DeltastepOp *op,
                                              struct DeltastepPrefill *prefill,
                                              const struct DeltastepFeed *feed,
                                              const struct DeltastepResults *results);

// Puts one piece of a prefill on a `cudaStream_t`, under the rules of `deltastep_enqueue`: from 1 to
// `piece_tokens` tokens of one slot, with a row for each in every tensor. A policy or a step needs all its
// outputs, and a language model has none.
//
// It commits whole or not at all. One that fails is not tried again, in any mode.
enum DeltastepStatus deltastep_enqueue_prefill(struct DeltastepOp *op,
                                               void *stream,
                                               size_t slot,
                                               size_t tokens,
                                               const struct DeltastepInput *inputs,
                                               size_t input_count,
                                               const struct DeltastepOutput *outputs,
                                               size_t output_count);

// Has a kernel wait on the GPU for steps, so that they need no driver call. It leaves after `idle_us`
// without a step and after `lifetime_us` in any case, each at most 2 s, and comes back with the next.
// Two zeros turn that off.
enum DeltastepStatus deltastep_set_resident(struct DeltastepOp *op,
                                            uint64_t idle_us,
                                            uint64_t lifetime_us);

// Moves its work to a stream of its own. Other streams have priority 0, and the highest comes first.
enum DeltastepStatus deltastep_set_priority(struct DeltastepOp *op,
                                            uint8_t priority);

// Confines it to so many SMs, or with 0 lets it use all.
enum DeltastepStatus deltastep_set_sm_limit(struct DeltastepOp *op, size_t sms);

// Cuts a model's steps into launches that move about so many bytes at most, from 65,536 on. With 0, a
// step is one launch.
enum DeltastepStatus deltastep_set_launch_limit(struct DeltastepOp *op,
                                                uint64_t bytes);

// Sets how long `deltastep_step`, `deltastep_decode` and each piece of a prefill wait for the GPU. It
// starts at five seconds.
enum DeltastepStatus deltastep_set_timeout_us(struct DeltastepOp *op,
                                              uint64_t timeout_us);

// Reads a slot's record.
enum DeltastepStatus deltastep_slot_status(struct DeltastepOp *op,
                                           size_t slot,
                                           struct DeltastepSlotStatus *out);

// Starts a new sequence in a slot.
enum DeltastepStatus deltastep_reset(struct DeltastepOp *op, size_t slot);

// Reverts a slot's last step. That works once, and only straight after a step that committed.
enum DeltastepStatus deltastep_undo(struct DeltastepOp *op, size_t slot);

// Makes slot `to` go on from where `from` is.
enum DeltastepStatus deltastep_fork(struct DeltastepOp *op, size_t from, size_t to);

// Writes all that a slot remembers to `bytes`, and gives its length.
enum DeltastepStatus deltastep_snapshot(struct DeltastepOp *op,
                                        size_t slot,
                                        void *bytes,
                                        size_t len,
                                        size_t *written);

// Makes a slot go on from a snapshot of the same model, which any device may have taken.
enum DeltastepStatus deltastep_restore(struct DeltastepOp *op,
                                       size_t slot,
                                       const void *bytes,
                                       size_t len);

// Starts a flight recorder for a slot, in `memory`, which is lent until it stops or the op is closed.
// Between calls those bytes may be read, and are a dump for `deltastep replay`. A step needs its
// `weights` again, and a model takes null.
enum DeltastepStatus deltastep_record(struct DeltastepOp *op,
                                      size_t slot,
                                      const struct DeltastepStepWeights *weights,
                                      void *memory,
                                      size_t memory_bytes);

// Stops the flight recorder, if one runs. Its memory keeps the dump.
enum DeltastepStatus deltastep_stop_recording(struct DeltastepOp *op);

// The message of the last call on this thread that failed, in UTF-8, or "". It holds until the next
// fails.
const char *deltastep_last_error(void);

// A few words for a status, which hold for ever.
const char *deltastep_status_text(int32_t status);

// Works out a step's memory.
enum DeltastepStatus deltastep_step_footprint(const struct DeltastepStepOptions *options,
                                              struct DeltastepFootprint *out);

// Does all set-up: copies the weights, loads the kernel, and runs a step that it throws away.
enum DeltastepStatus deltastep_step_open(const struct DeltastepDevice *device,
                                         const struct DeltastepStepOptions *options,
                                         const struct DeltastepStepWeights *weights,
                                         void *memory,
                                         size_t memory_bytes,
                                         struct DeltastepOp **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DELTASTEP_H */
