//! Tests of the `deltastep` binary, run as a user or a script would run it.
//!
//! They need no checkout at run time, so they can be copied to a machine with a GPU: fixtures are
//! embedded, and `DELTASTEP_BIN` overrides the binary's path.

mod case_file;
mod doctor;
mod images;
mod inspect;
mod latency;
mod latency_image;
mod latency_loop;
mod policy;
mod prefill_mode;
mod profile;
mod replay;
mod replay_bad_input;
mod replay_dump;
mod replay_out;
mod run;
mod run_prompt;
mod run_source;
mod run_tokens;
mod selftest;
mod usage;
