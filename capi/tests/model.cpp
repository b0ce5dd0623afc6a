// A language model from C++: tokens in and out, a prompt, a full cache, and two threads on one op.
//
// Usage: model GPU IMAGE    (-1 is the CPU; the image is tests/fixtures/images/language-v1.dstep)

#include <deltastep.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#define REQUIRE(condition) \
    ((condition) ? void() \
                 : (std::fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, deltastep_last_error()), \
                    std::exit(1)))
#define OK(call) REQUIRE((call) == DELTASTEP_STATUS_OK)

namespace {

constexpr size_t kVocabulary = 37, kContext = 6;

struct Turn {
    uint32_t token = 1, next = kVocabulary;
    std::array<float, kVocabulary> logits{};

    DeltastepFeed feed() const {
        DeltastepFeed feed{};
        feed.rows = {&token, 1, DELTASTEP_U32, 0};
        return feed;
    }

    DeltastepResults results() {
        DeltastepResults results{};
        results.logits = {logits.data(), logits.size(), DELTASTEP_F32, 0};
        results.tokens = {&next, 1, DELTASTEP_U32, 0};
        return results;
    }
};

void greedy_tokens_have_the_largest_logit_until_the_cache_is_full(DeltastepOp* op) {
    Turn turn;
    const auto feed = turn.feed();
    const auto results = turn.results();
    for (size_t position = 0; position < kContext; position++) {
        if (position % 2 == 0) {
            OK(deltastep_decode(op, nullptr, &feed, &results));
        } else {
            OK(deltastep_submit_decode(op, nullptr, &feed));
            OK(deltastep_wait_decode(op, UINT64_MAX, &results));
        }
        REQUIRE(&turn.logits.at(turn.next) == &*std::max_element(turn.logits.begin(), turn.logits.end()));
        turn.token = turn.next;
    }
    REQUIRE(deltastep_decode(op, nullptr, &feed, nullptr) == DELTASTEP_STATUS_CACHE_FULL);
    turn.token = kVocabulary;
    REQUIRE(deltastep_decode(op, nullptr, &feed, nullptr) == DELTASTEP_STATUS_BAD_ARGUMENT);
    REQUIRE(deltastep_step(op, nullptr, nullptr, 0, nullptr, 0) == DELTASTEP_STATUS_UNSUPPORTED);
}

void a_prompt_gives_the_logits_of_decoding_until_the_cache_is_full(DeltastepOp* op) {
    const std::array<uint32_t, kContext + 1> ids = {3, 1, 4, 1, 5, 9, 2};
    Turn decoded, prefilled;
    OK(deltastep_reset(op, 0));
    for (size_t position = 0; position < 5; position++) {
        decoded.token = ids[position];
        const auto feed = decoded.feed();
        const auto results = decoded.results();
        OK(deltastep_decode(op, nullptr, &feed, &results));
    }

    DeltastepFeed feed{};
    DeltastepPrefill prompt{};
    const auto results = prefilled.results();
    feed.rows = {ids.data(), prompt.tokens = 5, DELTASTEP_U32, 0};
    OK(deltastep_reset(op, 0));
    OK(deltastep_prefill_prompt(op, &prompt, &feed, &results));
    REQUIRE(prompt.taken == 5 && prefilled.logits == decoded.logits && prefilled.next == decoded.next);
    feed.rows.len = prompt.tokens = ids.size();
    REQUIRE(deltastep_prefill_prompt(op, &prompt, &feed, nullptr) == DELTASTEP_STATUS_CACHE_FULL);
    REQUIRE(prompt.taken == kContext);
}

void a_mask_confines_a_draw(DeltastepOp* op) {
    Turn turn;
    auto feed = turn.feed();
    const auto results = turn.results();
    const uint32_t only_35[2] = {0, 1u << 3};
    feed.mask = {only_35, 2, DELTASTEP_U32, 0};
    feed.temperature = 1.0f;
    OK(deltastep_reset(op, 0));
    OK(deltastep_set_launch_limit(op, 1 << 16));
    OK(deltastep_submit_decode(op, nullptr, &feed));
    for (bool has_ended = false; !has_ended;) {
        OK(deltastep_poll_decode(op, &results, &has_ended));
    }
    REQUIRE(turn.next == 35);
}

void a_second_thread_is_turned_away_or_served_whole(DeltastepOp* op) {
    std::atomic<uint64_t> served{0};
    const auto decode = [&] {
        const Turn turn;
        const auto feed = turn.feed();
        for (int attempt = 0; attempt < 3; attempt++) {
            const auto status = deltastep_decode(op, nullptr, &feed, nullptr);
            REQUIRE(status == DELTASTEP_STATUS_OK || status == DELTASTEP_STATUS_IN_USE);
            served += status == DELTASTEP_STATUS_OK;
        }
    };
    OK(deltastep_reset(op, 0));
    std::thread other(decode);
    decode();
    other.join();
    DeltastepSlotStatus status;
    OK(deltastep_slot_status(op, 0, &status));
    REQUIRE(status.steps == served && served > 0);
}

}  // namespace

int main(int count, char** words) {
    REQUIRE(count == 3);
    std::ifstream file(words[2], std::ios::binary);
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    std::vector<char> image_memory(DELTASTEP_IMAGE_BYTES), device_memory(DELTASTEP_DEVICE_BYTES);
    DeltastepImage* image;
    REQUIRE(deltastep_image_open(bytes.data(), bytes.size() - 1, image_memory.data(), image_memory.size(), &image) ==
            DELTASTEP_STATUS_REFUSED);
    OK(deltastep_image_open(bytes.data(), bytes.size(), image_memory.data(), image_memory.size(), &image));
    OK(deltastep_image_verify_identity(image));

    DeltastepImageInfo info;
    DeltastepPort port;
    bool is_stop = true;
    OK(deltastep_image_info(image, &info));
    REQUIRE(info.vocabulary == kVocabulary && info.context == kContext && info.identity[0] == 0x8b);
    OK(deltastep_image_output(image, info.output_count - 1, &port));
    REQUIRE(port.name == std::string("logits") && port.width == kVocabulary && port.dtype == DELTASTEP_F32);
    REQUIRE(deltastep_image_input(image, info.input_count, &port) == DELTASTEP_STATUS_BAD_ARGUMENT);
    OK(deltastep_image_is_stop_token(image, 1, &is_stop));
    REQUIRE(!is_stop);

    DeltastepModelOptions options{};
    options.capacity.piece_tokens = 3;
    options.flags = DELTASTEP_WITH_LOGITS | DELTASTEP_WITH_MASK;
    DeltastepFootprint sizes;
    std::vector<char> arena(info.planning_bytes);
    OK(deltastep_model_footprint(image, &options, arena.data(), arena.size(), &sizes));
    arena = std::vector<char>(sizes.host_bytes);

    DeltastepDevice* device;
    DeltastepOp* op;
    OK(deltastep_device_open(std::atoi(words[1]), device_memory.data(), device_memory.size(), &device));
    OK(deltastep_model_open(device, image, &options, arena.data(), arena.size(), &op));
    greedy_tokens_have_the_largest_logit_until_the_cache_is_full(op);
    a_prompt_gives_the_logits_of_decoding_until_the_cache_is_full(op);
    a_mask_confines_a_draw(op);
    a_second_thread_is_turned_away_or_served_whole(op);
    OK(deltastep_close(op));
    OK(deltastep_device_close(device));
    std::puts("the model works from C++");
}
