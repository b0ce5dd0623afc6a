//! Tests of packing: the fixtures, saved in other ways or spoilt. That the fixtures' own images give
//! transformers' logits is held in the package `deltastep-tests`.

mod checkpoint;
mod configs;
mod importance;
mod layouts;
#[cfg(feature = "host")]
mod norms;
mod output;
mod refusals;
mod storage;
mod text;
